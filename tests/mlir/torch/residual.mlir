#map = affine_map<(d0) -> (d0)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map2 = affine_map<(d0, d1, d2, d3) -> (d1, 0, 0)>
module {
  func.func @residual(%arg0: tensor<2x3x6x7xf32>) -> tensor<2x3x6x7xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 1.000000e+00 : f32
    %cst_1 = arith.constant dense_resource<torch_tensor_3_torch.float32_9> : tensor<3xf32>
    %cst_2 = arith.constant dense_resource<torch_tensor_3_torch.float32_8> : tensor<3xf32>
    %cst_3 = arith.constant dense_resource<torch_tensor_3_torch.float32_7> : tensor<3xf32>
    %cst_4 = arith.constant dense_resource<torch_tensor_3_torch.float32_6> : tensor<3xf32>
    %cst_5 = arith.constant dense_resource<torch_tensor_3_torch.float32_5> : tensor<3xf32>
    %cst_6 = arith.constant dense_resource<torch_tensor_3_3_3_3_torch.float32_1> : tensor<3x3x3x3xf32>
    %cst_7 = arith.constant dense_resource<torch_tensor_3_torch.float32_4> : tensor<3xf32>
    %cst_8 = arith.constant dense_resource<torch_tensor_3_torch.float32_3> : tensor<3xf32>
    %cst_9 = arith.constant 1.000000e-05 : f64
    %cst_10 = arith.constant dense_resource<torch_tensor_3_torch.float32_2> : tensor<3xf32>
    %cst_11 = arith.constant dense_resource<torch_tensor_3_torch.float32_1> : tensor<3xf32>
    %cst_12 = arith.constant dense_resource<torch_tensor_3_3_3_3_torch.float32> : tensor<3x3x3x3xf32>
    %cst_13 = arith.constant dense_resource<torch_tensor_3_torch.float32> : tensor<3xf32>
    %padded = tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst : f32
    } : tensor<2x3x6x7xf32> to tensor<2x3x8x9xf32>
    %0 = tensor.empty() : tensor<2x3x6x7xf32>
    %broadcasted = linalg.broadcast ins(%cst_13 : tensor<3xf32>) outs(%0 : tensor<2x3x6x7xf32>) dimensions = [0, 2, 3] 
    %1 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%padded, %cst_12 : tensor<2x3x8x9xf32>, tensor<3x3x3x3xf32>) outs(%broadcasted : tensor<2x3x6x7xf32>) -> tensor<2x3x6x7xf32>
    %2 = tensor.empty() : tensor<3xf32>
    %3 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%cst_10 : tensor<3xf32>) outs(%2 : tensor<3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %21 = arith.truncf %cst_9 : f64 to f32
      %22 = arith.addf %in, %21 : f32
      linalg.yield %22 : f32
    } -> tensor<3xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%3 : tensor<3xf32>) outs(%2 : tensor<3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %21 = math.sqrt %in : f32
      linalg.yield %21 : f32
    } -> tensor<3xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%4 : tensor<3xf32>) outs(%2 : tensor<3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %21 = arith.cmpf one, %in, %cst : f32
      cf.assert %21, "unimplemented: tensor with zero element"
      %22 = arith.divf %cst_0, %in : f32
      linalg.yield %22 : f32
    } -> tensor<3xf32>
    %expanded = tensor.expand_shape %cst_11 [[0, 1, 2]] output_shape [3, 1, 1] : tensor<3xf32> into tensor<3x1x1xf32>
    %expanded_14 = tensor.expand_shape %5 [[0, 1, 2]] output_shape [3, 1, 1] : tensor<3xf32> into tensor<3x1x1xf32>
    %6 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%1, %expanded : tensor<2x3x6x7xf32>, tensor<3x1x1xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.subf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %7 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%6, %expanded_14 : tensor<2x3x6x7xf32>, tensor<3x1x1xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.mulf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %expanded_15 = tensor.expand_shape %cst_8 [[0, 1, 2]] output_shape [3, 1, 1] : tensor<3xf32> into tensor<3x1x1xf32>
    %8 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%7, %expanded_15 : tensor<2x3x6x7xf32>, tensor<3x1x1xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.mulf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %expanded_16 = tensor.expand_shape %cst_7 [[0, 1, 2]] output_shape [3, 1, 1] : tensor<3xf32> into tensor<3x1x1xf32>
    %9 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%8, %expanded_16 : tensor<2x3x6x7xf32>, tensor<3x1x1xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.addf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %10 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%9 : tensor<2x3x6x7xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %out: f32):
      %21 = arith.cmpf ugt, %in, %cst : f32
      %22 = arith.select %21, %in, %cst : f32
      linalg.yield %22 : f32
    } -> tensor<2x3x6x7xf32>
    %padded_17 = tensor.pad %10 low[0, 0, 2, 2] high[0, 0, 2, 2] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst : f32
    } : tensor<2x3x6x7xf32> to tensor<2x3x10x11xf32>
    %broadcasted_18 = linalg.broadcast ins(%cst_5 : tensor<3xf32>) outs(%0 : tensor<2x3x6x7xf32>) dimensions = [0, 2, 3] 
    %11 = linalg.conv_2d_nchw_fchw {dilations = dense<2> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%padded_17, %cst_6 : tensor<2x3x10x11xf32>, tensor<3x3x3x3xf32>) outs(%broadcasted_18 : tensor<2x3x6x7xf32>) -> tensor<2x3x6x7xf32>
    %12 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%cst_3 : tensor<3xf32>) outs(%2 : tensor<3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %21 = arith.truncf %cst_9 : f64 to f32
      %22 = arith.addf %in, %21 : f32
      linalg.yield %22 : f32
    } -> tensor<3xf32>
    %13 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%12 : tensor<3xf32>) outs(%2 : tensor<3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %21 = math.sqrt %in : f32
      linalg.yield %21 : f32
    } -> tensor<3xf32>
    %14 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%13 : tensor<3xf32>) outs(%2 : tensor<3xf32>) {
    ^bb0(%in: f32, %out: f32):
      %21 = arith.cmpf one, %in, %cst : f32
      cf.assert %21, "unimplemented: tensor with zero element"
      %22 = arith.divf %cst_0, %in : f32
      linalg.yield %22 : f32
    } -> tensor<3xf32>
    %expanded_19 = tensor.expand_shape %cst_4 [[0, 1, 2]] output_shape [3, 1, 1] : tensor<3xf32> into tensor<3x1x1xf32>
    %expanded_20 = tensor.expand_shape %14 [[0, 1, 2]] output_shape [3, 1, 1] : tensor<3xf32> into tensor<3x1x1xf32>
    %15 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%11, %expanded_19 : tensor<2x3x6x7xf32>, tensor<3x1x1xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.subf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %16 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%15, %expanded_20 : tensor<2x3x6x7xf32>, tensor<3x1x1xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.mulf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %expanded_21 = tensor.expand_shape %cst_2 [[0, 1, 2]] output_shape [3, 1, 1] : tensor<3xf32> into tensor<3x1x1xf32>
    %17 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%16, %expanded_21 : tensor<2x3x6x7xf32>, tensor<3x1x1xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.mulf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %expanded_22 = tensor.expand_shape %cst_1 [[0, 1, 2]] output_shape [3, 1, 1] : tensor<3xf32> into tensor<3x1x1xf32>
    %18 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%17, %expanded_22 : tensor<2x3x6x7xf32>, tensor<3x1x1xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.addf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %19 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%18, %arg0 : tensor<2x3x6x7xf32>, tensor<2x3x6x7xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %in_23: f32, %out: f32):
      %21 = arith.addf %in, %in_23 : f32
      linalg.yield %21 : f32
    } -> tensor<2x3x6x7xf32>
    %20 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%19 : tensor<2x3x6x7xf32>) outs(%0 : tensor<2x3x6x7xf32>) {
    ^bb0(%in: f32, %out: f32):
      %21 = arith.cmpf ugt, %in, %cst : f32
      %22 = arith.select %21, %in, %cst : f32
      linalg.yield %22 : f32
    } -> tensor<2x3x6x7xf32>
    return %20 : tensor<2x3x6x7xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_3_torch.float32_9: "0x04000000000000000000000000000000",
      torch_tensor_3_torch.float32_8: "0x040000000000803F0000803F0000803F",
      torch_tensor_3_torch.float32_7: "0x040000004055D43FB0A8473FDA8ABB3F",
      torch_tensor_3_torch.float32_6: "0x0400000007AFA73F3CE2923DFC1AAC3F",
      torch_tensor_3_torch.float32_5: "0x040000002FB834BDC2518ABD9ECD213E",
      torch_tensor_3_3_3_3_torch.float32_1: "0x04000000138303BE3710E3BDA69CE23D99B9D03D3341173E80F68E3D4AA083BD3B485CBD55E1683D5AFF213E7353563D067CBABD7846B9BD92523ABE2C4E2A3DE82EDDBDADB32FBE19CE2C3E1EF5FFBDD459B3BCFBD5613DB6E7C83BA39A04BE894B1FBE85141D3E9D5C003D427E233E892184BDDB30683D864234BDD9380CBC1E0CF0BD3A4C853DD339793D871682BBED4831BD52F5F2BD2F48083EEDB312BEF376A13DBC8784BDAC28BEBD1D9C0D3DD5BCCCBD5D9F353D5FCD1A3D535212BE2A3F033DF2DFA73D0F039C3D4674C6BCFD8D21BE2208F3BC18E3883DD6CF8FBD759B953D923D033EB7CCCDBD46C3F83AC0F9A23D2422773C12B1833C51DBC43CDEEC1ABEFACB773CDA76083EDC94313EA4A7E73D3D43D33C6511B83D71BDBFBD074F23BEB57629BE0C99443EC931FA3D7E3808BE19349A3DEED1143E35FE443EE8502C3E0CAE183E",
      torch_tensor_3_torch.float32_4: "0x04000000000000000000000000000000",
      torch_tensor_3_torch.float32_3: "0x040000000000803F0000803F0000803F",
      torch_tensor_3_torch.float32_2: "0x0400000014B3013F7555CB3F14CA633F",
      torch_tensor_3_torch.float32_1: "0x0400000059B5FE3F62DF373F134BFEBE",
      torch_tensor_3_3_3_3_torch.float32: "0x04000000AAB2F6BC201B233B020CB3BDAD78943D9E5F31BE4FCB54BC644E2D3E01C4A0BD2EF4313E0DBD8E3DD4D831BEB45EF93DE0ECB5BC20F2AFBD38961D3E1C401FBEF52BA93C4D0A25BDB9BA0C3EF60A5C3DA462BD3D7B318B3D728F3DBD56C725BD9C6622BEAE8FD53DE8771C3EE5D6063E14020BBEC6A00C3CACEB0ABE74F7D8BD90AAE5BDD3B1863D35DFEABD729589BB25A5043CFF11FE3DE4F714BE4B4A07BE54DCE4BD63EF093EC2AD8DBDB339263EF0858E3DE4A1C73C2FC6BBBAD9D31BBDDACDC53CA0FF33BD933DB1BA2E28C93CF7251ABE7B94CEBDB7211F3E3CEE1FBE8B6962BCBCF2423E8E608E3D3E8CB23B28C82ABE453FC33D4E5E0CBE65C35FBD5B3D84BDA377E9BC49F5093B3D8B223E97D0C43C6183303E5819F13DEE2DF9BDBDC5B03DA64E0BBEA60BA7BD88D9673D2424823DBCD8133E27C27DBD9986A13953E9CA3D",
      torch_tensor_3_torch.float32: "0x0400000073953EBE1C7A0E3EEFF522BE"
    }
  }
#-}
