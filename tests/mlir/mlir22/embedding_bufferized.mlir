#map = affine_map<(d0, d1, d2) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map3 = affine_map<(d0, d1) -> (d0, d1)>
module {
  func.func @embedding(%arg0: memref<4x9xi64, strided<[?, ?], offset: ?>>, %arg1: memref<50x21xf32, strided<[?, ?], offset: ?>>) -> memref<4x21xf32> {
    %c50 = arith.constant 50 : index
    %c0_i64 = arith.constant 0 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 9.000000e+00 : f32
    %alloc = memref.alloc() {alignment = 64 : i64} : memref<4x9x21xf32>
    linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : memref<4x9xi64, strided<[?, ?], offset: ?>>) outs(%alloc : memref<4x9x21xf32>) {
    ^bb0(%in: i64, %out: f32):
      %0 = arith.index_cast %in : i64 to index
      %1 = linalg.index 2 : index
      %2 = arith.cmpi slt, %0, %c50 : index
      cf.assert %2, "index must be smaller than dim size"
      %3 = arith.cmpi sge, %in, %c0_i64 : i64
      cf.assert %3, "index must be larger or equal to 0"
      %4 = memref.load %arg1[%0, %1] : memref<50x21xf32, strided<[?, ?], offset: ?>>
      linalg.yield %4 : f32
    }
    %alloc_1 = memref.alloc() {alignment = 64 : i64} : memref<4x21xf32>
    linalg.fill ins(%cst : f32) outs(%alloc_1 : memref<4x21xf32>)
    linalg.generic {indexing_maps = [#map1, #map2], iterator_types = ["parallel", "reduction", "parallel"]} ins(%alloc : memref<4x9x21xf32>) outs(%alloc_1 : memref<4x21xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.addf %in, %out : f32
      linalg.yield %0 : f32
    }
    linalg.generic {indexing_maps = [#map3, #map3], iterator_types = ["parallel", "parallel"]} ins(%alloc_1 : memref<4x21xf32>) outs(%alloc_1 : memref<4x21xf32>) {
    ^bb0(%in: f32, %out: f32):
      %0 = arith.divf %in, %cst_0 : f32
      linalg.yield %0 : f32
    }
    return %alloc_1 : memref<4x21xf32>
  }
}

