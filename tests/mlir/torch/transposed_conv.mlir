#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
module {
  func.func @transposed_conv(%arg0: tensor<1x2x4x5xf32>) -> tensor<1x3x8x10xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant dense_resource<torch_tensor_2_3_3_3_torch.float32> : tensor<2x3x3x3xf32>
    %cst_1 = arith.constant dense_resource<torch_tensor_3_torch.float32> : tensor<3xf32>
    %c2 = arith.constant 2 : index
    %0 = tensor.empty() : tensor<3x2x3x3xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<3x2x3x3xf32>) -> tensor<3x2x3x3xf32>
    %2 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%1 : tensor<3x2x3x3xf32>) {
    ^bb0(%out: f32):
      %7 = linalg.index 0 : index
      %8 = linalg.index 1 : index
      %9 = linalg.index 2 : index
      %10 = linalg.index 3 : index
      %11 = arith.subi %c2, %9 : index
      %12 = arith.subi %c2, %10 : index
      %extracted = tensor.extract %cst_0[%8, %7, %11, %12] : tensor<2x3x3x3xf32>
      linalg.yield %extracted : f32
    } -> tensor<3x2x3x3xf32>
    %3 = tensor.empty() : tensor<1x2x10x12xf32>
    %4 = linalg.fill ins(%cst : f32) outs(%3 : tensor<1x2x10x12xf32>) -> tensor<1x2x10x12xf32>
    %inserted_slice = tensor.insert_slice %arg0 into %4[0, 0, 1, 1] [1, 2, 4, 5] [1, 1, 2, 2] : tensor<1x2x4x5xf32> into tensor<1x2x10x12xf32>
    %5 = tensor.empty() : tensor<1x3x8x10xf32>
    %broadcasted = linalg.broadcast ins(%cst_1 : tensor<3xf32>) outs(%5 : tensor<1x3x8x10xf32>) dimensions = [0, 2, 3] 
    %6 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%inserted_slice, %2 : tensor<1x2x10x12xf32>, tensor<3x2x3x3xf32>) outs(%broadcasted : tensor<1x3x8x10xf32>) -> tensor<1x3x8x10xf32>
    return %6 : tensor<1x3x8x10xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_2_3_3_3_torch.float32: "0x04000000F95D023ED52787BD3F14CC3D864242BDB08BA73DB73F313EDF3E373E745833BE715B02BE80F6A2BD9257FBBD6E163D3E393D8BBC4AB902BE1D63AFBD30B5D9BDD5CDA03DC1E42BBE66BF37BE4B4342BE92AFA93D1DE2C23D6ECAF4BDB779433D2679113E3313E53CDBC826BD66F5683CC80CA9BCB372C63DE0CF05BE46DEC73D3525DE3D50CCEEBD56EB203EDD8E413E64619BBDA4CA5CBDB56BC43D47631ABE6CDD9B3D8FE8373DD06FF83DE62C2BBECBB823BECD04B13D01F98D3DD16C37BE70CBDBBD555034BE472F0DBEB8D5B1BD0415233E2FE81CBD",
      torch_tensor_3_torch.float32: "0x040000009E5FE23D0F273B3E0D9FB33D"
    }
  }
#-}
