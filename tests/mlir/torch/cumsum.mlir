module {
  func.func @cumsum(%arg0: tensor<4x9xf32>) -> tensor<4x9xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = tensor.empty() : tensor<4x9xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<4x9xf32>) -> tensor<4x9xf32>
    %2 = tensor.empty() : tensor<4xf32>
    %3 = linalg.fill ins(%cst : f32) outs(%2 : tensor<4xf32>) -> tensor<4xf32>
    %4:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%arg0 : tensor<4x9xf32>) outs(%1, %3 : tensor<4x9xf32>, tensor<4xf32>) {
    ^bb0(%arg1: f32, %arg2: f32):
      %5 = arith.addf %arg1, %arg2 : f32
      tm_tensor.yield %5 : f32
    } -> tensor<4x9xf32>, tensor<4xf32>
    return %4#0 : tensor<4x9xf32>
  }
}
