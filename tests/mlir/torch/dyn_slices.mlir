#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<()[s0] -> (s0 * 6)>
#map2 = affine_map<(d0, d1) -> (d1)>
#map3 = affine_map<(d0) -> (d0)>
module {
  func.func @dyn_slices(%arg0: tensor<?x6xf32>) -> (tensor<?x6xf32>, tensor<3xf32>, tensor<6xi64>, tensor<?x6xf32>) {
    %c-1_i64 = arith.constant -1 : i64
    %c0_i64 = arith.constant 0 : i64
    %c0 = arith.constant 0 : index
    %c-1 = arith.constant -1 : index
    %cst = arith.constant 0.000000e+00 : f32
    %c3 = arith.constant 3 : index
    %cst_0 = arith.constant 0xFF800000 : f32
    %c1_i64 = arith.constant 1 : i64
    %c2 = arith.constant 2 : index
    %c1 = arith.constant 1 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x6xf32>
    %0 = arith.index_cast %dim : index to i64
    %1 = arith.minsi %0, %c1_i64 : i64
    %2 = arith.index_cast %1 : i64 to index
    %3 = arith.subi %dim, %2 : index
    %4 = arith.maxsi %3, %c0 : index
    %extracted_slice = tensor.extract_slice %arg0[%2, 0] [%4, 6] [1, 1] : tensor<?x6xf32> to tensor<?x6xf32>
    %5 = arith.minsi %0, %c0_i64 : i64
    %6 = arith.index_cast %5 : i64 to index
    %7 = arith.addi %dim, %c-1 : index
    %8 = arith.cmpi slt, %7, %c0 : index
    %9 = arith.select %8, %c-1, %7 : index
    %10 = arith.minsi %9, %dim : index
    %11 = arith.subi %10, %6 : index
    %12 = arith.maxsi %11, %c0 : index
    %extracted_slice_1 = tensor.extract_slice %arg0[%6, 0] [%12, 6] [1, 1] : tensor<?x6xf32> to tensor<?x6xf32>
    %13 = arith.cmpi eq, %4, %12 : index
    cf.assert %13, "mismatched size for broadcast"
    %14 = tensor.empty(%4) : tensor<?x6xf32>
    %15 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%extracted_slice, %extracted_slice_1 : tensor<?x6xf32>, tensor<?x6xf32>) outs(%14 : tensor<?x6xf32>) {
    ^bb0(%in: f32, %in_4: f32, %out: f32):
      %36 = arith.subf %in, %in_4 : f32
      linalg.yield %36 : f32
    } -> tensor<?x6xf32>
    %16 = arith.addi %0, %c-1_i64 : i64
    %17 = arith.maxsi %16, %c0_i64 : i64
    %18 = arith.minsi %17, %0 : i64
    %19 = arith.index_cast %18 : i64 to index
    %extracted_slice_2 = tensor.extract_slice %arg0[%19, 0] [1, 6] [1, 1] : tensor<?x6xf32> to tensor<1x6xf32>
    %concat = tensor.concat dim(0) %15, %extracted_slice_2 : (tensor<?x6xf32>, tensor<1x6xf32>) -> tensor<?x6xf32>
    %collapsed = tensor.collapse_shape %arg0 [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>
    %20 = affine.apply #map1()[%dim]
    %21 = arith.divsi %20, %c3 : index
    %expanded = tensor.expand_shape %collapsed [[0, 1]] output_shape [%21, 3] : tensor<?xf32> into tensor<?x3xf32>
    %22 = tensor.empty() : tensor<3xf32>
    %23 = linalg.fill ins(%cst : f32) outs(%22 : tensor<3xf32>) -> tensor<3xf32>
    %24 = linalg.generic {indexing_maps = [#map, #map2], iterator_types = ["reduction", "parallel"]} ins(%expanded : tensor<?x3xf32>) outs(%23 : tensor<3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %36 = arith.addf %in, %out : f32
      linalg.yield %36 : f32
    } -> tensor<3xf32>
    %25 = arith.index_cast %21 : index to i64
    %26 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel"]} ins(%24 : tensor<3xf32>) outs(%22 : tensor<3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %36 = arith.sitofp %25 : i64 to f32
      %37 = arith.divf %in, %36 : f32
      linalg.yield %37 : f32
    } -> tensor<3xf32>
    %27 = tensor.empty() : tensor<6xi64>
    %28 = linalg.fill ins(%c0_i64 : i64) outs(%27 : tensor<6xi64>) -> tensor<6xi64>
    %29 = tensor.empty() : tensor<6xf32>
    %30 = linalg.fill ins(%cst_0 : f32) outs(%29 : tensor<6xf32>) -> tensor<6xf32>
    %31:2 = linalg.generic {indexing_maps = [#map, #map2, #map2], iterator_types = ["reduction", "parallel"]} ins(%arg0 : tensor<?x6xf32>) outs(%30, %28 : tensor<6xf32>, tensor<6xi64>) {
    ^bb0(%in: f32, %out: f32, %out_4: i64):
      %36 = linalg.index 0 : index
      %37 = arith.index_cast %36 : index to i64
      %38 = arith.maximumf %in, %out : f32
      %39 = arith.cmpf ogt, %in, %out : f32
      %40 = arith.select %39, %37, %out_4 : i64
      linalg.yield %38, %40 : f32, i64
    } -> (tensor<6xf32>, tensor<6xi64>)
    %32 = arith.subi %dim, %6 : index
    %33 = arith.addi %32, %c1 : index
    %34 = arith.floordivsi %33, %c2 : index
    %35 = arith.maxsi %34, %c0 : index
    %extracted_slice_3 = tensor.extract_slice %arg0[%6, 0] [%35, 6] [2, 1] : tensor<?x6xf32> to tensor<?x6xf32>
    return %concat, %26, %31#1, %extracted_slice_3 : tensor<?x6xf32>, tensor<3xf32>, tensor<6xi64>, tensor<?x6xf32>
  }
}
