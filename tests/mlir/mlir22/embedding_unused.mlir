#map = affine_map<(d0, d1, d2) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d2)>
module {
  func.func @embedding(%arg0: tensor<4x9xi64>, %arg1: tensor<50x21xf32>) -> tensor<50x21xf32> {
    %c50 = arith.constant 50 : index
    %c0_i64 = arith.constant 0 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<4x9x21xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : tensor<4x9xi64>) outs(%0 : tensor<4x9x21xf32>) {
    ^bb0(%in: i64, %out: f32):
      %5 = arith.index_cast %in : i64 to index
      %6 = linalg.index 2 : index
      %7 = arith.cmpi slt, %5, %c50 : index
      cf.assert %7, "index must be smaller than dim size"
      %8 = arith.cmpi sge, %in, %c0_i64 : i64
      cf.assert %8, "index must be larger or equal to 0"
      %extracted = tensor.extract %arg1[%5, %6] : tensor<50x21xf32>
      linalg.yield %extracted : f32
    } -> tensor<4x9x21xf32>
    %2 = tensor.empty() : tensor<4x21xf32>
    %3 = linalg.fill ins(%cst : f32) outs(%2 : tensor<4x21xf32>) -> tensor<4x21xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map2], iterator_types = ["parallel", "reduction", "parallel"]} ins(%arg0 : tensor<4x9xi64>) outs(%3 : tensor<4x21xf32>) {
    ^bb0(%in: i64, %out: f32):
      %5 = arith.index_cast %in : i64 to index
      %6 = arith.cmpi slt, %5, %c50 : index
      cf.assert %6, "index must be smaller than dim size"
      %7 = arith.cmpi sge, %in, %c0_i64 : i64
      cf.assert %7, "index must be larger or equal to 0"
      linalg.yield %out : f32
    } -> tensor<4x21xf32>
    return %arg1 : tensor<50x21xf32>
  }
}

