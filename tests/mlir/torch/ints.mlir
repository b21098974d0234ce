#map = affine_map<(d0, d1) -> (d0, d1)>
module {
  func.func @ints(%arg0: tensor<4x9xi64>, %arg1: tensor<4x9xi64>) -> (tensor<4x9xi64>, tensor<4x9xi64>, tensor<4x9xi64>, tensor<4x9xi8>, tensor<4x9xf32>, tensor<4x9xi64>, tensor<4x9xi64>) {
    %c-3_i64 = arith.constant -3 : i64
    %c2_i64 = arith.constant 2 : i64
    %c3_i64 = arith.constant 3 : i64
    %c4_i64 = arith.constant 4 : i64
    %c0_i64 = arith.constant 0 : i64
    %0 = tensor.empty() : tensor<4x9xi64>
    %1 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %arg1 : tensor<4x9xi64>, tensor<4x9xi64>) outs(%0 : tensor<4x9xi64>) {
    ^bb0(%in: i64, %in_0: i64, %out: i64):
      %13 = arith.sitofp %in : i64 to f64
      %14 = arith.sitofp %in_0 : i64 to f64
      %15 = arith.divf %13, %14 : f64
      %16 = math.floor %15 : f64
      %17 = arith.fptosi %16 : f64 to i64
      linalg.yield %17 : i64
    } -> tensor<4x9xi64>
    %2 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %arg1 : tensor<4x9xi64>, tensor<4x9xi64>) outs(%0 : tensor<4x9xi64>) {
    ^bb0(%in: i64, %in_0: i64, %out: i64):
      %13 = arith.remsi %in, %in_0 : i64
      %14 = arith.cmpi ne, %13, %c0_i64 : i64
      %15 = arith.cmpi slt, %in_0, %c0_i64 : i64
      %16 = arith.cmpi slt, %13, %c0_i64 : i64
      %17 = arith.xori %15, %16 : i1
      %18 = arith.andi %14, %17 : i1
      %19 = arith.addi %13, %in_0 : i64
      %20 = arith.select %18, %19, %13 : i64
      linalg.yield %20 : i64
    } -> tensor<4x9xi64>
    %3 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %arg1 : tensor<4x9xi64>, tensor<4x9xi64>) outs(%0 : tensor<4x9xi64>) {
    ^bb0(%in: i64, %in_0: i64, %out: i64):
      %13 = arith.divsi %in, %in_0 : i64
      linalg.yield %13 : i64
    } -> tensor<4x9xi64>
    %4 = tensor.empty() : tensor<4x9xi8>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<4x9xi64>) outs(%4 : tensor<4x9xi8>) {
    ^bb0(%in: i64, %out: i8):
      %13 = arith.trunci %in : i64 to i8
      linalg.yield %13 : i8
    } -> tensor<4x9xi8>
    %6 = tensor.empty() : tensor<4x9xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<4x9xi64>) outs(%6 : tensor<4x9xf32>) {
    ^bb0(%in: i64, %out: f32):
      %13 = arith.sitofp %in : i64 to f32
      linalg.yield %13 : f32
    } -> tensor<4x9xf32>
    %8 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%7 : tensor<4x9xf32>) outs(%6 : tensor<4x9xf32>) {
    ^bb0(%in: f32, %out: f32):
      %13 = math.fpowi %in, %c3_i64 : f32, i64
      linalg.yield %13 : f32
    } -> tensor<4x9xf32>
    %9 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0, %arg1 : tensor<4x9xi64>, tensor<4x9xi64>) outs(%0 : tensor<4x9xi64>) {
    ^bb0(%in: i64, %in_0: i64, %out: i64):
      %13 = arith.andi %in, %in_0 : i64
      linalg.yield %13 : i64
    } -> tensor<4x9xi64>
    %10 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%9 : tensor<4x9xi64>) outs(%0 : tensor<4x9xi64>) {
    ^bb0(%in: i64, %out: i64):
      %13 = arith.shli %in, %c2_i64 : i64
      linalg.yield %13 : i64
    } -> tensor<4x9xi64>
    %11 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<4x9xi64>) outs(%0 : tensor<4x9xi64>) {
    ^bb0(%in: i64, %out: i64):
      %13 = arith.maxsi %in, %c-3_i64 : i64
      %14 = arith.minsi %13, %c4_i64 : i64
      linalg.yield %14 : i64
    } -> tensor<4x9xi64>
    %12 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%11 : tensor<4x9xi64>) outs(%0 : tensor<4x9xi64>) {
    ^bb0(%in: i64, %out: i64):
      %13 = math.absi %in : i64
      linalg.yield %13 : i64
    } -> tensor<4x9xi64>
    return %1, %2, %3, %5, %8, %10, %12 : tensor<4x9xi64>, tensor<4x9xi64>, tensor<4x9xi64>, tensor<4x9xi8>, tensor<4x9xf32>, tensor<4x9xi64>, tensor<4x9xi64>
  }
}
