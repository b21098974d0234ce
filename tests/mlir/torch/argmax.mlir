#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d0)>
#map2 = affine_map<(d0, d1) -> (d1)>
#map3 = affine_map<(d0) -> (d0)>
#map4 = affine_map<(d0) -> ()>
module {
  func.func @argmax(%arg0: tensor<6x11xf32>) -> (tensor<6xi64>, tensor<11xf32>, tensor<11xi64>, tensor<i64>, tensor<6xi1>, tensor<11xi64>, tensor<6xf32>) {
    %c0_i64 = arith.constant 0 : i64
    %cst = arith.constant 0xFF800000 : f32
    %cst_0 = arith.constant 0x7F800000 : f32
    %false = arith.constant false
    %cst_1 = arith.constant 1.000000e+00 : f32
    %cst_2 = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<6xi64>
    %1 = linalg.fill ins(%c0_i64 : i64) outs(%0 : tensor<6xi64>) -> tensor<6xi64>
    %2 = tensor.empty() : tensor<6xf32>
    %3 = linalg.fill ins(%cst : f32) outs(%2 : tensor<6xf32>) -> tensor<6xf32>
    %4:2 = linalg.generic {indexing_maps = [#map, #map1, #map1], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<6x11xf32>) outs(%3, %1 : tensor<6xf32>, tensor<6xi64>) {
    ^bb0(%in: f32, %out: f32, %out_3: i64):
      %23 = linalg.index 1 : index
      %24 = arith.index_cast %23 : index to i64
      %25 = arith.maximumf %in, %out : f32
      %26 = arith.cmpf ogt, %in, %out : f32
      %27 = arith.select %26, %24, %out_3 : i64
      linalg.yield %25, %27 : f32, i64
    } -> (tensor<6xf32>, tensor<6xi64>)
    %5 = tensor.empty() : tensor<11xi64>
    %6 = linalg.fill ins(%c0_i64 : i64) outs(%5 : tensor<11xi64>) -> tensor<11xi64>
    %7 = tensor.empty() : tensor<11xf32>
    %8 = linalg.fill ins(%cst_0 : f32) outs(%7 : tensor<11xf32>) -> tensor<11xf32>
    %9:2 = linalg.generic {indexing_maps = [#map, #map2, #map2], iterator_types = ["reduction", "parallel"]} ins(%arg0 : tensor<6x11xf32>) outs(%8, %6 : tensor<11xf32>, tensor<11xi64>) {
    ^bb0(%in: f32, %out: f32, %out_3: i64):
      %23 = linalg.index 0 : index
      %24 = arith.index_cast %23 : index to i64
      %25 = arith.minimumf %in, %out : f32
      %26 = arith.cmpf olt, %in, %out : f32
      %27 = arith.select %26, %24, %out_3 : i64
      linalg.yield %25, %27 : f32, i64
    } -> (tensor<11xf32>, tensor<11xi64>)
    %collapsed = tensor.collapse_shape %arg0 [[0, 1]] : tensor<6x11xf32> into tensor<66xf32>
    %10 = tensor.empty() : tensor<i64>
    %11 = linalg.fill ins(%c0_i64 : i64) outs(%10 : tensor<i64>) -> tensor<i64>
    %12 = tensor.empty() : tensor<f32>
    %13 = linalg.fill ins(%cst_0 : f32) outs(%12 : tensor<f32>) -> tensor<f32>
    %14:2 = linalg.generic {indexing_maps = [#map3, #map4, #map4], iterator_types = ["reduction"]} ins(%collapsed : tensor<66xf32>) outs(%13, %11 : tensor<f32>, tensor<i64>) {
    ^bb0(%in: f32, %out: f32, %out_3: i64):
      %23 = linalg.index 0 : index
      %24 = arith.index_cast %23 : index to i64
      %25 = arith.minimumf %in, %out : f32
      %26 = arith.cmpf olt, %in, %out : f32
      %27 = arith.select %26, %24, %out_3 : i64
      linalg.yield %25, %27 : f32, i64
    } -> (tensor<f32>, tensor<i64>)
    %15 = tensor.empty() : tensor<6x11xi1>
    %16 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<6x11xf32>) outs(%15 : tensor<6x11xi1>) {
    ^bb0(%in: f32, %out: i1):
      %23 = arith.cmpf ogt, %in, %cst_2 : f32
      linalg.yield %23 : i1
    } -> tensor<6x11xi1>
    %17 = tensor.empty() : tensor<6xi1>
    %18 = linalg.fill ins(%false : i1) outs(%17 : tensor<6xi1>) -> tensor<6xi1>
    %19 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%16 : tensor<6x11xi1>) outs(%18 : tensor<6xi1>) {
    ^bb0(%in: i1, %out: i1):
      %23 = arith.ori %in, %out : i1
      linalg.yield %23 : i1
    } -> tensor<6xi1>
    %20 = linalg.generic {indexing_maps = [#map, #map2], iterator_types = ["reduction", "parallel"]} ins(%16 : tensor<6x11xi1>) outs(%6 : tensor<11xi64>) {
    ^bb0(%in: i1, %out: i64):
      %23 = arith.extui %in : i1 to i64
      %24 = arith.addi %23, %out : i64
      linalg.yield %24 : i64
    } -> tensor<11xi64>
    %21 = linalg.fill ins(%cst_1 : f32) outs(%2 : tensor<6xf32>) -> tensor<6xf32>
    %22 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<6x11xf32>) outs(%21 : tensor<6xf32>) {
    ^bb0(%in: f32, %out: f32):
      %23 = arith.mulf %in, %out : f32
      linalg.yield %23 : f32
    } -> tensor<6xf32>
    return %4#1, %9#0, %9#1, %14#1, %19, %20, %22 : tensor<6xi64>, tensor<11xf32>, tensor<11xi64>, tensor<i64>, tensor<6xi1>, tensor<11xi64>, tensor<6xf32>
  }
}
