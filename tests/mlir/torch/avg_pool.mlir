#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
module {
  func.func @avg_pool(%arg0: tensor<1x2x8x9xf32>) -> (tensor<1x2x4x4xf32>, tensor<1x2x4x5xf32>, tensor<1x2x5x5xf32>) {
    %c2_i64 = arith.constant 2 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %c1_i64 = arith.constant 1 : i64
    %c0_i64 = arith.constant 0 : i64
    %c9_i64 = arith.constant 9 : i64
    %c8_i64 = arith.constant 8 : i64
    %c10_i64 = arith.constant 10 : i64
    %cst_0 = arith.constant 0xFF800000 : f32
    %cst_1 = arith.constant 4.000000e+00 : f32
    %0 = tensor.empty() : tensor<1x2x4x4xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
    %2 = tensor.empty() : tensor<2x2xf32>
    %3 = linalg.pooling_nchw_sum {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>} ins(%arg0, %2 : tensor<1x2x8x9xf32>, tensor<2x2xf32>) outs(%1 : tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%3 : tensor<1x2x4x4xf32>) outs(%0 : tensor<1x2x4x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %13 = arith.divf %in, %cst_1 : f32
      linalg.yield %13 : f32
    } -> tensor<1x2x4x4xf32>
    %padded = tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst : f32
    } : tensor<1x2x8x9xf32> to tensor<1x2x10x11xf32>
    %5 = tensor.empty() : tensor<1x2x4x5xf32>
    %6 = linalg.fill ins(%cst : f32) outs(%5 : tensor<1x2x4x5xf32>) -> tensor<1x2x4x5xf32>
    %7 = tensor.empty() : tensor<3x3xf32>
    %8 = linalg.pooling_nchw_sum {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>} ins(%padded, %7 : tensor<1x2x10x11xf32>, tensor<3x3xf32>) outs(%6 : tensor<1x2x4x5xf32>) -> tensor<1x2x4x5xf32>
    %9 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%8 : tensor<1x2x4x5xf32>) outs(%5 : tensor<1x2x4x5xf32>) {
    ^bb0(%in: f32, %out: f32):
      %13 = linalg.index 2 : index
      %14 = arith.index_cast %13 : index to i64
      %15 = arith.muli %14, %c2_i64 : i64
      %16 = arith.subi %15, %c1_i64 : i64
      %17 = arith.addi %15, %c2_i64 : i64
      %18 = arith.minsi %17, %c9_i64 : i64
      %19 = arith.minsi %18, %c8_i64 : i64
      %20 = arith.subi %c1_i64, %15 : i64
      %21 = arith.maxsi %20, %c0_i64 : i64
      %22 = arith.subi %19, %16 : i64
      %23 = arith.subi %22, %21 : i64
      %24 = arith.maxsi %23, %c0_i64 : i64
      %25 = linalg.index 3 : index
      %26 = arith.index_cast %25 : index to i64
      %27 = arith.muli %26, %c2_i64 : i64
      %28 = arith.subi %27, %c1_i64 : i64
      %29 = arith.addi %27, %c2_i64 : i64
      %30 = arith.minsi %29, %c10_i64 : i64
      %31 = arith.minsi %30, %c9_i64 : i64
      %32 = arith.subi %c1_i64, %27 : i64
      %33 = arith.maxsi %32, %c0_i64 : i64
      %34 = arith.subi %31, %28 : i64
      %35 = arith.subi %34, %33 : i64
      %36 = arith.maxsi %35, %c0_i64 : i64
      %37 = arith.muli %24, %36 : i64
      %38 = arith.sitofp %37 : i64 to f32
      %39 = arith.divf %in, %38 : f32
      linalg.yield %39 : f32
    } -> tensor<1x2x4x5xf32>
    %padded_2 = tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 3, 3] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst_0 : f32
    } : tensor<1x2x8x9xf32> to tensor<1x2x12x13xf32>
    %10 = tensor.empty() : tensor<1x2x5x5xf32>
    %11 = linalg.fill ins(%cst_0 : f32) outs(%10 : tensor<1x2x5x5xf32>) -> tensor<1x2x5x5xf32>
    %12 = linalg.pooling_nchw_max {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>} ins(%padded_2, %7 : tensor<1x2x12x13xf32>, tensor<3x3xf32>) outs(%11 : tensor<1x2x5x5xf32>) -> tensor<1x2x5x5xf32>
    return %4, %9, %12 : tensor<1x2x4x4xf32>, tensor<1x2x4x5xf32>, tensor<1x2x5x5xf32>
  }
}
