#map = affine_map<(d0) -> (d0)>
#map1 = affine_map<(d0, d1) -> (d0, 0)>
#map2 = affine_map<(d0, d1) -> (0, d1)>
#map3 = affine_map<(d0, d1) -> (d0, d1)>
#map4 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map5 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map6 = affine_map<(d0, d1, d2) -> ()>
#map7 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map8 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
module {
  func.func @dyn_causal(%arg0: tensor<?x?x4xf32>, %arg1: tensor<?x?x4xf32>, %arg2: tensor<?x?x4xf32>) -> tensor<?x?x4xf32> {
    %c1_i64 = arith.constant 1 : i64
    %c0_i64 = arith.constant 0 : i64
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4_i64 = arith.constant 4 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %true = arith.constant true
    %cst_0 = arith.constant 0xFF800000 : f32
    %cst_1 = arith.constant dense<0xFF800000> : tensor<f32>
    %cst_2 = arith.constant 2.000000e+00 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x?x4xf32>
    %0 = arith.index_cast %dim : index to i64
    %dim_3 = tensor.dim %arg2, %c1 : tensor<?x?x4xf32>
    %1 = arith.index_cast %dim_3 : index to i64
    %2 = tensor.empty(%dim_3) : tensor<?xi64>
    %3 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel"]} outs(%2 : tensor<?xi64>) {
    ^bb0(%out: i64):
      %91 = linalg.index 0 : index
      %92 = arith.index_cast %91 : index to i64
      linalg.yield %92 : i64
    } -> tensor<?xi64>
    %expanded = tensor.expand_shape %3 [[0, 1]] output_shape [%dim_3, 1] : tensor<?xi64> into tensor<?x1xi64>
    %expanded_4 = tensor.expand_shape %3 [[0, 1]] output_shape [1, %dim_3] : tensor<?xi64> into tensor<1x?xi64>
    %4 = tensor.empty(%dim_3, %dim_3) : tensor<?x?xi1>
    %5 = linalg.generic {indexing_maps = [#map1, #map2, #map3], iterator_types = ["parallel", "parallel"]} ins(%expanded, %expanded_4 : tensor<?x1xi64>, tensor<1x?xi64>) outs(%4 : tensor<?x?xi1>) {
    ^bb0(%in: i64, %in_17: i64, %out: i1):
      %91 = arith.cmpi sge, %in, %in_17 : i64
      linalg.yield %91 : i1
    } -> tensor<?x?xi1>
    %dim_5 = tensor.dim %arg1, %c0 : tensor<?x?x4xf32>
    %dim_6 = tensor.dim %arg1, %c1 : tensor<?x?x4xf32>
    %6 = tensor.empty(%dim_5, %dim_6) : tensor<?x4x?xf32>
    %transposed = linalg.transpose ins(%arg1 : tensor<?x?x4xf32>) outs(%6 : tensor<?x4x?xf32>) permutation = [0, 2, 1] 
    %7 = arith.cmpi sge, %0, %c0_i64 : i64
    cf.assert %7, "unimplemented: dynamic negative broadcast sizes"
    %8 = arith.cmpi sge, %1, %c0_i64 : i64
    cf.assert %8, "unimplemented: dynamic negative broadcast sizes"
    %9 = tensor.empty(%dim, %dim_3) : tensor<?x?x4xf32>
    %10 = linalg.generic {indexing_maps = [#map4], iterator_types = ["parallel", "parallel", "parallel"]} outs(%9 : tensor<?x?x4xf32>) {
    ^bb0(%out: f32):
      %91 = linalg.index 0 : index
      %92 = linalg.index 1 : index
      %93 = linalg.index 2 : index
      %94 = arith.cmpi eq, %dim, %c1 : index
      %95 = arith.select %94, %c0, %91 : index
      %dim_17 = tensor.dim %arg0, %c1 : tensor<?x?x4xf32>
      %96 = arith.cmpi eq, %dim_17, %c1 : index
      %97 = arith.select %96, %c0, %92 : index
      %extracted = tensor.extract %arg0[%95, %97, %93] : tensor<?x?x4xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x?x4xf32>
    %11 = arith.cmpi slt, %0, %c0_i64 : i64
    %12 = arith.select %11, %c1_i64, %0 : i64
    %13 = arith.extui %11 : i1 to i64
    %14 = arith.muli %12, %1 : i64
    %15 = arith.addi %13, %c1_i64 : i64
    %16 = arith.cmpi slt, %1, %c0_i64 : i64
    %17 = arith.select %16, %12, %14 : i64
    %18 = arith.select %16, %15, %13 : i64
    %19 = arith.muli %17, %c4_i64 : i64
    %20 = arith.cmpi sle, %18, %c1_i64 : i64
    cf.assert %20, "must have at most one inferred (negative) dimension"
    %21 = arith.muli %0, %1 : i64
    %22 = arith.muli %21, %c4_i64 : i64
    %23 = arith.divsi %22, %19 : i64
    %24 = arith.select %11, %23, %0 : i64
    %25 = arith.select %16, %23, %1 : i64
    %from_elements = tensor.from_elements %24, %25, %c4_i64 : tensor<3xi64>
    %reshape = tensor.reshape %10(%from_elements) : (tensor<?x?x4xf32>, tensor<3xi64>) -> tensor<?x?x4xf32>
    cf.assert %7, "unimplemented: dynamic negative broadcast sizes"
    cf.assert %8, "unimplemented: dynamic negative broadcast sizes"
    %26 = tensor.empty(%dim, %dim_3) : tensor<?x4x?xf32>
    %27 = linalg.generic {indexing_maps = [#map4], iterator_types = ["parallel", "parallel", "parallel"]} outs(%26 : tensor<?x4x?xf32>) {
    ^bb0(%out: f32):
      %91 = linalg.index 0 : index
      %92 = linalg.index 1 : index
      %93 = linalg.index 2 : index
      %94 = arith.cmpi eq, %dim_5, %c1 : index
      %95 = arith.select %94, %c0, %91 : index
      %96 = arith.cmpi eq, %dim_6, %c1 : index
      %97 = arith.select %96, %c0, %93 : index
      %extracted = tensor.extract %transposed[%95, %92, %97] : tensor<?x4x?xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x4x?xf32>
    %28 = arith.muli %12, %c4_i64 : i64
    %29 = arith.muli %28, %1 : i64
    %30 = arith.select %16, %28, %29 : i64
    cf.assert %20, "must have at most one inferred (negative) dimension"
    %31 = arith.muli %0, %c4_i64 : i64
    %32 = arith.muli %31, %1 : i64
    %33 = arith.divsi %32, %30 : i64
    %34 = arith.select %11, %33, %0 : i64
    %35 = arith.select %16, %33, %1 : i64
    %from_elements_7 = tensor.from_elements %34, %c4_i64, %35 : tensor<3xi64>
    %reshape_8 = tensor.reshape %27(%from_elements_7) : (tensor<?x4x?xf32>, tensor<3xi64>) -> tensor<?x4x?xf32>
    %36 = arith.index_cast %24 : i64 to index
    %37 = arith.index_cast %25 : i64 to index
    %38 = arith.index_cast %35 : i64 to index
    %39 = arith.cmpi eq, %24, %34 : i64
    cf.assert %39, "mismatching contracting dimension"
    %40 = tensor.empty(%36, %37, %38) : tensor<?x?x?xf32>
    %41 = linalg.fill ins(%cst : f32) outs(%40 : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    %42 = linalg.batch_matmul ins(%reshape, %reshape_8 : tensor<?x?x4xf32>, tensor<?x4x?xf32>) outs(%41 : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    %43 = arith.muli %17, %1 : i64
    %44 = arith.addi %18, %c1_i64 : i64
    %45 = arith.select %16, %12, %43 : i64
    %46 = arith.select %16, %44, %13 : i64
    %47 = arith.cmpi sle, %46, %c1_i64 : i64
    cf.assert %47, "must have at most one inferred (negative) dimension"
    %48 = arith.muli %24, %25 : i64
    %49 = arith.muli %48, %35 : i64
    %50 = arith.divsi %49, %45 : i64
    %51 = arith.select %11, %50, %0 : i64
    %52 = arith.select %16, %50, %1 : i64
    %from_elements_9 = tensor.from_elements %51, %52, %52 : tensor<3xi64>
    %reshape_10 = tensor.reshape %42(%from_elements_9) : (tensor<?x?x?xf32>, tensor<3xi64>) -> tensor<?x?x?xf32>
    %53 = arith.index_cast %51 : i64 to index
    %54 = arith.index_cast %52 : i64 to index
    %55 = tensor.empty(%53, %54, %54) : tensor<?x?x?xf32>
    %56 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel"]} ins(%reshape_10 : tensor<?x?x?xf32>) outs(%55 : tensor<?x?x?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %91 = arith.divf %in, %cst_2 : f32
      linalg.yield %91 : f32
    } -> tensor<?x?x?xf32>
    %57 = linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%5 : tensor<?x?xi1>) outs(%4 : tensor<?x?xi1>) {
    ^bb0(%in: i1, %out: i1):
      %91 = arith.xori %in, %true : i1
      linalg.yield %91 : i1
    } -> tensor<?x?xi1>
    %58 = arith.cmpi eq, %dim_3, %54 : index
    cf.assert %58, "mismatched size for broadcast"
    cf.assert %58, "mismatched size for broadcast"
    %59 = tensor.empty(%53, %dim_3, %dim_3) : tensor<?x?x?xf32>
    %60 = linalg.generic {indexing_maps = [#map5, #map6, #map4, #map4], iterator_types = ["parallel", "parallel", "parallel"]} ins(%57, %cst_1, %56 : tensor<?x?xi1>, tensor<f32>, tensor<?x?x?xf32>) outs(%59 : tensor<?x?x?xf32>) {
    ^bb0(%in: i1, %in_17: f32, %in_18: f32, %out: f32):
      %91 = arith.select %in, %in_17, %in_18 : f32
      linalg.yield %91 : f32
    } -> tensor<?x?x?xf32>
    %61 = tensor.empty(%53, %dim_3) : tensor<?x?xi64>
    %62 = linalg.fill ins(%c0_i64 : i64) outs(%61 : tensor<?x?xi64>) -> tensor<?x?xi64>
    %63 = tensor.empty(%53, %dim_3) : tensor<?x?xf32>
    %64 = linalg.fill ins(%cst_0 : f32) outs(%63 : tensor<?x?xf32>) -> tensor<?x?xf32>
    %65:2 = linalg.generic {indexing_maps = [#map4, #map7, #map7], iterator_types = ["parallel", "parallel", "reduction"]} ins(%60 : tensor<?x?x?xf32>) outs(%64, %62 : tensor<?x?xf32>, tensor<?x?xi64>) {
    ^bb0(%in: f32, %out: f32, %out_17: i64):
      %91 = linalg.index 2 : index
      %92 = arith.index_cast %91 : index to i64
      %93 = arith.maximumf %in, %out : f32
      %94 = arith.cmpf ogt, %in, %out : f32
      %95 = arith.select %94, %92, %out_17 : i64
      linalg.yield %93, %95 : f32, i64
    } -> (tensor<?x?xf32>, tensor<?x?xi64>)
    %expanded_11 = tensor.expand_shape %65#0 [[0], [1, 2]] output_shape [%53, %dim_3, 1] : tensor<?x?xf32> into tensor<?x?x1xf32>
    %66 = linalg.generic {indexing_maps = [#map4, #map8, #map4], iterator_types = ["parallel", "parallel", "parallel"]} ins(%60, %expanded_11 : tensor<?x?x?xf32>, tensor<?x?x1xf32>) outs(%59 : tensor<?x?x?xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %91 = arith.subf %in, %in_17 : f32
      linalg.yield %91 : f32
    } -> tensor<?x?x?xf32>
    %67 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel", "parallel"]} ins(%66 : tensor<?x?x?xf32>) outs(%59 : tensor<?x?x?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %91 = math.exp %in : f32
      linalg.yield %91 : f32
    } -> tensor<?x?x?xf32>
    %68 = tensor.empty(%53, %dim_3) : tensor<?x?x1xf32>
    %69 = linalg.fill ins(%cst : f32) outs(%68 : tensor<?x?x1xf32>) -> tensor<?x?x1xf32>
    %70 = linalg.generic {indexing_maps = [#map4, #map8], iterator_types = ["parallel", "parallel", "reduction"]} ins(%67 : tensor<?x?x?xf32>) outs(%69 : tensor<?x?x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %91 = arith.addf %in, %out : f32
      linalg.yield %91 : f32
    } -> tensor<?x?x1xf32>
    %71 = linalg.generic {indexing_maps = [#map4, #map8, #map4], iterator_types = ["parallel", "parallel", "parallel"]} ins(%67, %70 : tensor<?x?x?xf32>, tensor<?x?x1xf32>) outs(%59 : tensor<?x?x?xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %91 = arith.divf %in, %in_17 : f32
      linalg.yield %91 : f32
    } -> tensor<?x?x?xf32>
    cf.assert %7, "unimplemented: dynamic negative broadcast sizes"
    cf.assert %8, "unimplemented: dynamic negative broadcast sizes"
    cf.assert %8, "unimplemented: dynamic negative broadcast sizes"
    %72 = tensor.empty(%dim, %dim_3, %dim_3) : tensor<?x?x?xf32>
    %73 = linalg.generic {indexing_maps = [#map4], iterator_types = ["parallel", "parallel", "parallel"]} outs(%72 : tensor<?x?x?xf32>) {
    ^bb0(%out: f32):
      %91 = linalg.index 0 : index
      %92 = linalg.index 1 : index
      %93 = linalg.index 2 : index
      %94 = arith.cmpi eq, %53, %c1 : index
      %95 = arith.select %94, %c0, %91 : index
      %96 = arith.cmpi eq, %dim_3, %c1 : index
      %97 = arith.select %96, %c0, %92 : index
      %98 = arith.select %96, %c0, %93 : index
      %extracted = tensor.extract %71[%95, %97, %98] : tensor<?x?x?xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x?x?xf32>
    cf.assert %47, "must have at most one inferred (negative) dimension"
    %74 = arith.muli %21, %1 : i64
    %75 = arith.divsi %74, %45 : i64
    %76 = arith.select %11, %75, %0 : i64
    %77 = arith.select %16, %75, %1 : i64
    %from_elements_12 = tensor.from_elements %76, %77, %77 : tensor<3xi64>
    %reshape_13 = tensor.reshape %73(%from_elements_12) : (tensor<?x?x?xf32>, tensor<3xi64>) -> tensor<?x?x?xf32>
    cf.assert %7, "unimplemented: dynamic negative broadcast sizes"
    cf.assert %8, "unimplemented: dynamic negative broadcast sizes"
    %78 = linalg.generic {indexing_maps = [#map4], iterator_types = ["parallel", "parallel", "parallel"]} outs(%9 : tensor<?x?x4xf32>) {
    ^bb0(%out: f32):
      %91 = linalg.index 0 : index
      %92 = linalg.index 1 : index
      %93 = linalg.index 2 : index
      %dim_17 = tensor.dim %arg2, %c0 : tensor<?x?x4xf32>
      %94 = arith.cmpi eq, %dim_17, %c1 : index
      %95 = arith.select %94, %c0, %91 : index
      %96 = arith.cmpi eq, %dim_3, %c1 : index
      %97 = arith.select %96, %c0, %92 : index
      %extracted = tensor.extract %arg2[%95, %97, %93] : tensor<?x?x4xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x?x4xf32>
    cf.assert %20, "must have at most one inferred (negative) dimension"
    %reshape_14 = tensor.reshape %78(%from_elements) : (tensor<?x?x4xf32>, tensor<3xi64>) -> tensor<?x?x4xf32>
    %79 = arith.index_cast %76 : i64 to index
    %80 = arith.index_cast %77 : i64 to index
    %81 = arith.cmpi eq, %76, %24 : i64
    cf.assert %81, "mismatching contracting dimension"
    %82 = arith.cmpi eq, %77, %25 : i64
    cf.assert %82, "mismatching contracting dimension"
    %83 = tensor.empty(%79, %80) : tensor<?x?x4xf32>
    %84 = linalg.fill ins(%cst : f32) outs(%83 : tensor<?x?x4xf32>) -> tensor<?x?x4xf32>
    %85 = linalg.batch_matmul ins(%reshape_13, %reshape_14 : tensor<?x?x?xf32>, tensor<?x?x4xf32>) outs(%84 : tensor<?x?x4xf32>) -> tensor<?x?x4xf32>
    cf.assert %20, "must have at most one inferred (negative) dimension"
    %86 = arith.muli %76, %77 : i64
    %87 = arith.muli %86, %c4_i64 : i64
    %88 = arith.divsi %87, %19 : i64
    %89 = arith.select %11, %88, %0 : i64
    %90 = arith.select %16, %88, %1 : i64
    %from_elements_15 = tensor.from_elements %89, %90, %c4_i64 : tensor<3xi64>
    %reshape_16 = tensor.reshape %85(%from_elements_15) : (tensor<?x?x4xf32>, tensor<3xi64>) -> tensor<?x?x4xf32>
    return %reshape_16 : tensor<?x?x4xf32>
  }
}
