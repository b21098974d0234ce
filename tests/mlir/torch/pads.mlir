#map = affine_map<(d0) -> (d0)>
#map1 = affine_map<(d0) -> ()>
#map2 = affine_map<(d0, d1, d2, d3) -> (0, 0, 0, 0)>
#map3 = affine_map<(d0, d1, d2, d3) -> (d1, 0, 0)>
#map4 = affine_map<(d0, d1, d2, d3) -> (d2, 0)>
#map5 = affine_map<(d0, d1, d2, d3) -> (d3)>
#map6 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
module {
  func.func @pads(%arg0: tensor<1x2x4x5xf32>) -> (tensor<1x2x7x8xf32>, tensor<1x2x7x8xf32>, tensor<1x2x4x6xf32>) {
    %c2_i64 = arith.constant 2 : i64
    %c4_i64 = arith.constant 4 : i64
    %c7_i64 = arith.constant 7 : i64
    %c-1_i64 = arith.constant -1 : i64
    %c3_i64 = arith.constant 3 : i64
    %c-2_i64 = arith.constant -2 : i64
    %c5_i64 = arith.constant 5 : i64
    %c1_i64 = arith.constant 1 : i64
    %c0_i64 = arith.constant 0 : i64
    %cst = arith.constant 3.000000e+00 : f32
    %cst_0 = arith.constant dense<4> : tensor<i64>
    %cst_1 = arith.constant dense<3> : tensor<i64>
    %0 = tensor.empty() : tensor<7xi64>
    %1 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel"]} outs(%0 : tensor<7xi64>) {
    ^bb0(%out: i64):
      %27 = linalg.index 0 : index
      %28 = arith.index_cast %27 : index to i64
      %29 = arith.addi %28, %c-2_i64 : i64
      linalg.yield %29 : i64
    } -> tensor<7xi64>
    %2 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%1 : tensor<7xi64>) outs(%0 : tensor<7xi64>) {
    ^bb0(%in: i64, %out: i64):
      %27 = math.absi %in : i64
      linalg.yield %27 : i64
    } -> tensor<7xi64>
    %3 = linalg.generic {indexing_maps = [#map1, #map, #map], iterator_types = ["parallel"]} ins(%cst_1, %2 : tensor<i64>, tensor<7xi64>) outs(%0 : tensor<7xi64>) {
    ^bb0(%in: i64, %in_6: i64, %out: i64):
      %27 = arith.subi %in, %in_6 : i64
      linalg.yield %27 : i64
    } -> tensor<7xi64>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%3 : tensor<7xi64>) outs(%0 : tensor<7xi64>) {
    ^bb0(%in: i64, %out: i64):
      %27 = math.absi %in : i64
      linalg.yield %27 : i64
    } -> tensor<7xi64>
    %5 = linalg.generic {indexing_maps = [#map1, #map, #map], iterator_types = ["parallel"]} ins(%cst_1, %4 : tensor<i64>, tensor<7xi64>) outs(%0 : tensor<7xi64>) {
    ^bb0(%in: i64, %in_6: i64, %out: i64):
      %27 = arith.subi %in, %in_6 : i64
      linalg.yield %27 : i64
    } -> tensor<7xi64>
    %6 = tensor.empty() : tensor<5xi64>
    %7 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel"]} outs(%6 : tensor<5xi64>) {
    ^bb0(%out: i64):
      %27 = linalg.index 0 : index
      %28 = arith.index_cast %27 : index to i64
      linalg.yield %28 : i64
    } -> tensor<5xi64>
    %expanded = tensor.expand_shape %5 [[0, 1]] output_shape [7, 1] : tensor<7xi64> into tensor<7x1xi64>
    %8 = tensor.empty() : tensor<2xi64>
    %9 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel"]} outs(%8 : tensor<2xi64>) {
    ^bb0(%out: i64):
      %27 = linalg.index 0 : index
      %28 = arith.index_cast %27 : index to i64
      linalg.yield %28 : i64
    } -> tensor<2xi64>
    %expanded_2 = tensor.expand_shape %9 [[0, 1, 2]] output_shape [2, 1, 1] : tensor<2xi64> into tensor<2x1x1xi64>
    %10 = tensor.empty() : tensor<1xi64>
    %11 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel"]} outs(%10 : tensor<1xi64>) {
    ^bb0(%out: i64):
      linalg.yield %c0_i64 : i64
    } -> tensor<1xi64>
    %expanded_3 = tensor.expand_shape %11 [[0, 1, 2, 3]] output_shape [1, 1, 1, 1] : tensor<1xi64> into tensor<1x1x1x1xi64>
    %12 = tensor.empty() : tensor<1x2x7x5xf32>
    %13 = linalg.generic {indexing_maps = [#map2, #map3, #map4, #map5, #map6], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_3, %expanded_2, %expanded, %7 : tensor<1x1x1x1xi64>, tensor<2x1x1xi64>, tensor<7x1xi64>, tensor<5xi64>) outs(%12 : tensor<1x2x7x5xf32>) {
    ^bb0(%in: i64, %in_6: i64, %in_7: i64, %in_8: i64, %out: f32):
      %27 = arith.cmpi slt, %in, %c0_i64 : i64
      %28 = arith.addi %in, %c1_i64 : i64
      %29 = arith.select %27, %28, %in : i64
      %30 = arith.index_cast %29 : i64 to index
      %31 = arith.cmpi slt, %in_6, %c0_i64 : i64
      %32 = arith.addi %in_6, %c2_i64 : i64
      %33 = arith.select %31, %32, %in_6 : i64
      %34 = arith.index_cast %33 : i64 to index
      %35 = arith.cmpi slt, %in_7, %c0_i64 : i64
      %36 = arith.addi %in_7, %c4_i64 : i64
      %37 = arith.select %35, %36, %in_7 : i64
      %38 = arith.index_cast %37 : i64 to index
      %39 = arith.cmpi slt, %in_8, %c0_i64 : i64
      %40 = arith.addi %in_8, %c5_i64 : i64
      %41 = arith.select %39, %40, %in_8 : i64
      %42 = arith.index_cast %41 : i64 to index
      %extracted = tensor.extract %arg0[%30, %34, %38, %42] : tensor<1x2x4x5xf32>
      linalg.yield %extracted : f32
    } -> tensor<1x2x7x5xf32>
    %14 = tensor.empty() : tensor<8xi64>
    %15 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel"]} outs(%14 : tensor<8xi64>) {
    ^bb0(%out: i64):
      %27 = linalg.index 0 : index
      %28 = arith.index_cast %27 : index to i64
      %29 = arith.addi %28, %c-1_i64 : i64
      linalg.yield %29 : i64
    } -> tensor<8xi64>
    %16 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%15 : tensor<8xi64>) outs(%14 : tensor<8xi64>) {
    ^bb0(%in: i64, %out: i64):
      %27 = math.absi %in : i64
      linalg.yield %27 : i64
    } -> tensor<8xi64>
    %17 = linalg.generic {indexing_maps = [#map1, #map, #map], iterator_types = ["parallel"]} ins(%cst_0, %16 : tensor<i64>, tensor<8xi64>) outs(%14 : tensor<8xi64>) {
    ^bb0(%in: i64, %in_6: i64, %out: i64):
      %27 = arith.subi %in, %in_6 : i64
      linalg.yield %27 : i64
    } -> tensor<8xi64>
    %18 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%17 : tensor<8xi64>) outs(%14 : tensor<8xi64>) {
    ^bb0(%in: i64, %out: i64):
      %27 = math.absi %in : i64
      linalg.yield %27 : i64
    } -> tensor<8xi64>
    %19 = linalg.generic {indexing_maps = [#map1, #map, #map], iterator_types = ["parallel"]} ins(%cst_0, %18 : tensor<i64>, tensor<8xi64>) outs(%14 : tensor<8xi64>) {
    ^bb0(%in: i64, %in_6: i64, %out: i64):
      %27 = arith.subi %in, %in_6 : i64
      linalg.yield %27 : i64
    } -> tensor<8xi64>
    %20 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel"]} outs(%0 : tensor<7xi64>) {
    ^bb0(%out: i64):
      %27 = linalg.index 0 : index
      %28 = arith.index_cast %27 : index to i64
      linalg.yield %28 : i64
    } -> tensor<7xi64>
    %expanded_4 = tensor.expand_shape %20 [[0, 1]] output_shape [7, 1] : tensor<7xi64> into tensor<7x1xi64>
    %21 = tensor.empty() : tensor<1x2x7x8xf32>
    %22 = linalg.generic {indexing_maps = [#map2, #map3, #map4, #map5, #map6], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_3, %expanded_2, %expanded_4, %19 : tensor<1x1x1x1xi64>, tensor<2x1x1xi64>, tensor<7x1xi64>, tensor<8xi64>) outs(%21 : tensor<1x2x7x8xf32>) {
    ^bb0(%in: i64, %in_6: i64, %in_7: i64, %in_8: i64, %out: f32):
      %27 = arith.cmpi slt, %in, %c0_i64 : i64
      %28 = arith.addi %in, %c1_i64 : i64
      %29 = arith.select %27, %28, %in : i64
      %30 = arith.index_cast %29 : i64 to index
      %31 = arith.cmpi slt, %in_6, %c0_i64 : i64
      %32 = arith.addi %in_6, %c2_i64 : i64
      %33 = arith.select %31, %32, %in_6 : i64
      %34 = arith.index_cast %33 : i64 to index
      %35 = arith.cmpi slt, %in_7, %c0_i64 : i64
      %36 = arith.addi %in_7, %c7_i64 : i64
      %37 = arith.select %35, %36, %in_7 : i64
      %38 = arith.index_cast %37 : i64 to index
      %39 = arith.cmpi slt, %in_8, %c0_i64 : i64
      %40 = arith.addi %in_8, %c5_i64 : i64
      %41 = arith.select %39, %40, %in_8 : i64
      %42 = arith.index_cast %41 : i64 to index
      %extracted = tensor.extract %13[%30, %34, %38, %42] : tensor<1x2x7x5xf32>
      linalg.yield %extracted : f32
    } -> tensor<1x2x7x8xf32>
    %23 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%1 : tensor<7xi64>) outs(%0 : tensor<7xi64>) {
    ^bb0(%in: i64, %out: i64):
      %27 = arith.maxsi %in, %c0_i64 : i64
      %28 = arith.minsi %27, %c3_i64 : i64
      linalg.yield %28 : i64
    } -> tensor<7xi64>
    %expanded_5 = tensor.expand_shape %23 [[0, 1]] output_shape [7, 1] : tensor<7xi64> into tensor<7x1xi64>
    %24 = linalg.generic {indexing_maps = [#map2, #map3, #map4, #map5, #map6], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_3, %expanded_2, %expanded_5, %7 : tensor<1x1x1x1xi64>, tensor<2x1x1xi64>, tensor<7x1xi64>, tensor<5xi64>) outs(%12 : tensor<1x2x7x5xf32>) {
    ^bb0(%in: i64, %in_6: i64, %in_7: i64, %in_8: i64, %out: f32):
      %27 = arith.cmpi slt, %in, %c0_i64 : i64
      %28 = arith.addi %in, %c1_i64 : i64
      %29 = arith.select %27, %28, %in : i64
      %30 = arith.index_cast %29 : i64 to index
      %31 = arith.cmpi slt, %in_6, %c0_i64 : i64
      %32 = arith.addi %in_6, %c2_i64 : i64
      %33 = arith.select %31, %32, %in_6 : i64
      %34 = arith.index_cast %33 : i64 to index
      %35 = arith.cmpi slt, %in_7, %c0_i64 : i64
      %36 = arith.addi %in_7, %c4_i64 : i64
      %37 = arith.select %35, %36, %in_7 : i64
      %38 = arith.index_cast %37 : i64 to index
      %39 = arith.cmpi slt, %in_8, %c0_i64 : i64
      %40 = arith.addi %in_8, %c5_i64 : i64
      %41 = arith.select %39, %40, %in_8 : i64
      %42 = arith.index_cast %41 : i64 to index
      %extracted = tensor.extract %arg0[%30, %34, %38, %42] : tensor<1x2x4x5xf32>
      linalg.yield %extracted : f32
    } -> tensor<1x2x7x5xf32>
    %25 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%15 : tensor<8xi64>) outs(%14 : tensor<8xi64>) {
    ^bb0(%in: i64, %out: i64):
      %27 = arith.maxsi %in, %c0_i64 : i64
      %28 = arith.minsi %27, %c4_i64 : i64
      linalg.yield %28 : i64
    } -> tensor<8xi64>
    %26 = linalg.generic {indexing_maps = [#map2, #map3, #map4, #map5, #map6], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_3, %expanded_2, %expanded_4, %25 : tensor<1x1x1x1xi64>, tensor<2x1x1xi64>, tensor<7x1xi64>, tensor<8xi64>) outs(%21 : tensor<1x2x7x8xf32>) {
    ^bb0(%in: i64, %in_6: i64, %in_7: i64, %in_8: i64, %out: f32):
      %27 = arith.cmpi slt, %in, %c0_i64 : i64
      %28 = arith.addi %in, %c1_i64 : i64
      %29 = arith.select %27, %28, %in : i64
      %30 = arith.index_cast %29 : i64 to index
      %31 = arith.cmpi slt, %in_6, %c0_i64 : i64
      %32 = arith.addi %in_6, %c2_i64 : i64
      %33 = arith.select %31, %32, %in_6 : i64
      %34 = arith.index_cast %33 : i64 to index
      %35 = arith.cmpi slt, %in_7, %c0_i64 : i64
      %36 = arith.addi %in_7, %c7_i64 : i64
      %37 = arith.select %35, %36, %in_7 : i64
      %38 = arith.index_cast %37 : i64 to index
      %39 = arith.cmpi slt, %in_8, %c0_i64 : i64
      %40 = arith.addi %in_8, %c5_i64 : i64
      %41 = arith.select %39, %40, %in_8 : i64
      %42 = arith.index_cast %41 : i64 to index
      %extracted = tensor.extract %24[%30, %34, %38, %42] : tensor<1x2x7x5xf32>
      linalg.yield %extracted : f32
    } -> tensor<1x2x7x8xf32>
    %padded = tensor.pad %arg0 low[0, 0, 0, -1] high[0, 0, 0, 2] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst : f32
    } : tensor<1x2x4x5xf32> to tensor<1x2x4x6xf32>
    return %22, %26, %padded : tensor<1x2x7x8xf32>, tensor<1x2x7x8xf32>, tensor<1x2x4x6xf32>
  }
}
