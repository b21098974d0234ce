#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, 0, 0)>
module {
  func.func @dyn_image(%arg0: tensor<?x2x?x?xf32>) -> tensor<?x3x1x1xf32> {
    %c1_i64 = arith.constant 1 : i64
    %c0 = arith.constant 0 : index
    %c2 = arith.constant 2 : index
    %c3 = arith.constant 3 : index
    %c2_i64 = arith.constant 2 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 0xFF800000 : f32
    %cst_1 = arith.constant 1.000000e+00 : f32
    %cst_2 = arith.constant dense_resource<torch_tensor_3_2_3_3_torch.float32> : tensor<3x2x3x3xf32>
    %cst_3 = arith.constant dense_resource<torch_tensor_3_torch.float32> : tensor<3xf32>
    %c3_i64 = arith.constant 3 : i64
    %c-1_i64 = arith.constant -1 : i64
    %cst_4 = arith.constant 2.000000e+00 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x2x?x?xf32>
    %dim_5 = tensor.dim %arg0, %c2 : tensor<?x2x?x?xf32>
    %dim_6 = tensor.dim %arg0, %c3 : tensor<?x2x?x?xf32>
    %0 = arith.index_cast %dim_5 : index to i64
    %1 = arith.subi %0, %c3_i64 : i64
    %2 = arith.floordivsi %1, %c2_i64 : i64
    %3 = arith.addi %2, %c1_i64 : i64
    %4 = arith.index_cast %3 : i64 to index
    %5 = arith.index_cast %dim_6 : index to i64
    %6 = arith.subi %5, %c3_i64 : i64
    %7 = arith.floordivsi %6, %c2_i64 : i64
    %8 = arith.addi %7, %c1_i64 : i64
    %9 = arith.index_cast %8 : i64 to index
    %10 = tensor.empty(%dim, %4, %9) : tensor<?x3x?x?xf32>
    %broadcasted = linalg.broadcast ins(%cst_3 : tensor<3xf32>) outs(%10 : tensor<?x3x?x?xf32>) dimensions = [0, 2, 3] 
    %11 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>} ins(%arg0, %cst_2 : tensor<?x2x?x?xf32>, tensor<3x2x3x3xf32>) outs(%broadcasted : tensor<?x3x?x?xf32>) -> tensor<?x3x?x?xf32>
    %12 = arith.addi %7, %c-1_i64 : i64
    %13 = arith.floordivsi %12, %c2_i64 : i64
    %14 = arith.addi %13, %c1_i64 : i64
    %15 = arith.index_cast %14 : i64 to index
    %16 = arith.addi %2, %c-1_i64 : i64
    %17 = arith.floordivsi %16, %c2_i64 : i64
    %18 = arith.addi %17, %c1_i64 : i64
    %19 = arith.index_cast %18 : i64 to index
    %20 = tensor.empty(%dim, %19, %15) : tensor<?x3x?x?xf32>
    %21 = linalg.fill ins(%cst_0 : f32) outs(%20 : tensor<?x3x?x?xf32>) -> tensor<?x3x?x?xf32>
    %22 = tensor.empty() : tensor<2x2xf32>
    %23 = linalg.pooling_nchw_max {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>} ins(%11, %22 : tensor<?x3x?x?xf32>, tensor<2x2xf32>) outs(%21 : tensor<?x3x?x?xf32>) -> tensor<?x3x?x?xf32>
    %24 = arith.sitofp %18 : i64 to f32
    %25 = arith.mulf %24, %cst_4 : f32
    %26 = math.floor %25 : f32
    %27 = arith.fptosi %26 : f32 to i64
    %28 = arith.sitofp %14 : i64 to f32
    %29 = arith.mulf %28, %cst_4 : f32
    %30 = math.floor %29 : f32
    %31 = arith.fptosi %30 : f32 to i64
    %32 = arith.index_cast %27 : i64 to index
    %33 = arith.index_cast %31 : i64 to index
    %34 = tensor.empty(%dim, %32, %33) : tensor<?x3x?x?xf32>
    %35 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%34 : tensor<?x3x?x?xf32>) {
    ^bb0(%out: f32):
      %41 = linalg.index 0 : index
      %42 = linalg.index 1 : index
      %43 = linalg.index 2 : index
      %44 = linalg.index 3 : index
      %45 = arith.index_cast %43 : index to i64
      %46 = arith.sitofp %45 : i64 to f32
      %47 = arith.divf %46, %cst_4 : f32
      %48 = math.floor %47 : f32
      %49 = arith.subf %24, %cst_1 : f32
      %50 = arith.maximumf %48, %cst : f32
      %51 = arith.minimumf %50, %49 : f32
      %52 = arith.fptosi %51 : f32 to i64
      %53 = arith.index_cast %52 : i64 to index
      %54 = arith.index_cast %44 : index to i64
      %55 = arith.sitofp %54 : i64 to f32
      %56 = arith.divf %55, %cst_4 : f32
      %57 = math.floor %56 : f32
      %58 = arith.subf %28, %cst_1 : f32
      %59 = arith.maximumf %57, %cst : f32
      %60 = arith.minimumf %59, %58 : f32
      %61 = arith.fptosi %60 : f32 to i64
      %62 = arith.index_cast %61 : i64 to index
      %extracted = tensor.extract %23[%41, %42, %53, %62] : tensor<?x3x?x?xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x3x?x?xf32>
    %36 = tensor.empty(%dim) : tensor<?x3x1x1xf32>
    %37 = linalg.fill ins(%cst : f32) outs(%36 : tensor<?x3x1x1xf32>) -> tensor<?x3x1x1xf32>
    %38 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%35 : tensor<?x3x?x?xf32>) outs(%37 : tensor<?x3x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %41 = arith.addf %in, %out : f32
      linalg.yield %41 : f32
    } -> tensor<?x3x1x1xf32>
    %39 = arith.muli %31, %27 : i64
    %40 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%38 : tensor<?x3x1x1xf32>) outs(%36 : tensor<?x3x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %41 = arith.sitofp %39 : i64 to f32
      %42 = arith.divf %in, %41 : f32
      linalg.yield %42 : f32
    } -> tensor<?x3x1x1xf32>
    return %40 : tensor<?x3x1x1xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_3_2_3_3_torch.float32: "0x04000000E0F33B3E4F7F123EC55BB8BDBD5651BE7515FE3C2C8B173EFA87C5BC5077A23CCBE4323E8B4FC73D0870343E1BC30D3DD470D83C13EE66BD83EA22BD2A4600BEF95D213EA0215C3EDB24B33D1B74DB3B05599FBD324D6EBEFBC332BDA3572BBEB22F32BE192C3FBDEDEB3DBDDDC0423D1AF12EBE6F742D3EEBBE5BBEB29CE4BDCC43B7BDB8166E3CE28BC73D5F6C7EBDB4AC163D7E8D64BDA2DBBDBDCE0A07BDFE61423DC6716ABE13FF27BEE68F3C3E2547DA3DE581CEBB11E9F33B9B43053D8F63603DFDC824BE3E9583BD79835DBECBC03DBEE8A635BD",
      torch_tensor_3_torch.float32: "0x040000004FF2FEBC31C73C3EBF4A263D"
    }
  }
#-}
