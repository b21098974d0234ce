#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d1)>
module {
  func.func @lstm_cell(%arg0: tensor<2x3xf32>, %arg1: tensor<2x4xf32>, %arg2: tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 1.000000e+00 : f32
    %cst_1 = arith.constant dense_resource<torch_tensor_16_torch.float32_1> : tensor<16xf32>
    %cst_2 = arith.constant dense_resource<torch_tensor_16_3_torch.float32> : tensor<16x3xf32>
    %cst_3 = arith.constant dense_resource<torch_tensor_16_torch.float32> : tensor<16xf32>
    %cst_4 = arith.constant dense_resource<torch_tensor_16_4_torch.float32> : tensor<16x4xf32>
    %0 = tensor.empty() : tensor<4x16xf32>
    %transposed = linalg.transpose ins(%cst_4 : tensor<16x4xf32>) outs(%0 : tensor<4x16xf32>) permutation = [1, 0] 
    %1 = tensor.empty() : tensor<2x16xf32>
    %2 = linalg.fill ins(%cst : f32) outs(%1 : tensor<2x16xf32>) -> tensor<2x16xf32>
    %3 = linalg.matmul ins(%arg1, %transposed : tensor<2x4xf32>, tensor<4x16xf32>) outs(%2 : tensor<2x16xf32>) -> tensor<2x16xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%3, %cst_3 : tensor<2x16xf32>, tensor<16xf32>) outs(%1 : tensor<2x16xf32>) {
    ^bb0(%in: f32, %in_9: f32, %out: f32):
      %19 = arith.addf %in, %in_9 : f32
      linalg.yield %19 : f32
    } -> tensor<2x16xf32>
    %5 = tensor.empty() : tensor<3x16xf32>
    %transposed_5 = linalg.transpose ins(%cst_2 : tensor<16x3xf32>) outs(%5 : tensor<3x16xf32>) permutation = [1, 0] 
    %6 = linalg.matmul ins(%arg0, %transposed_5 : tensor<2x3xf32>, tensor<3x16xf32>) outs(%2 : tensor<2x16xf32>) -> tensor<2x16xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%6, %cst_1 : tensor<2x16xf32>, tensor<16xf32>) outs(%1 : tensor<2x16xf32>) {
    ^bb0(%in: f32, %in_9: f32, %out: f32):
      %19 = arith.addf %in, %in_9 : f32
      linalg.yield %19 : f32
    } -> tensor<2x16xf32>
    %8 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%4, %7 : tensor<2x16xf32>, tensor<2x16xf32>) outs(%1 : tensor<2x16xf32>) {
    ^bb0(%in: f32, %in_9: f32, %out: f32):
      %19 = arith.addf %in, %in_9 : f32
      linalg.yield %19 : f32
    } -> tensor<2x16xf32>
    %extracted_slice = tensor.extract_slice %8[0, 0] [2, 4] [1, 1] : tensor<2x16xf32> to tensor<2x4xf32>
    %extracted_slice_6 = tensor.extract_slice %8[0, 4] [2, 4] [1, 1] : tensor<2x16xf32> to tensor<2x4xf32>
    %extracted_slice_7 = tensor.extract_slice %8[0, 8] [2, 4] [1, 1] : tensor<2x16xf32> to tensor<2x4xf32>
    %extracted_slice_8 = tensor.extract_slice %8[0, 12] [2, 4] [1, 1] : tensor<2x16xf32> to tensor<2x4xf32>
    %9 = tensor.empty() : tensor<2x4xf32>
    %10 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%extracted_slice : tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %19 = arith.negf %in : f32
      %20 = math.exp %19 : f32
      %21 = arith.addf %20, %cst_0 : f32
      %22 = arith.divf %cst_0, %21 : f32
      linalg.yield %22 : f32
    } -> tensor<2x4xf32>
    %11 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%extracted_slice_6 : tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %19 = arith.negf %in : f32
      %20 = math.exp %19 : f32
      %21 = arith.addf %20, %cst_0 : f32
      %22 = arith.divf %cst_0, %21 : f32
      linalg.yield %22 : f32
    } -> tensor<2x4xf32>
    %12 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%extracted_slice_7 : tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %19 = math.tanh %in : f32
      linalg.yield %19 : f32
    } -> tensor<2x4xf32>
    %13 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%extracted_slice_8 : tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %19 = arith.negf %in : f32
      %20 = math.exp %19 : f32
      %21 = arith.addf %20, %cst_0 : f32
      %22 = arith.divf %cst_0, %21 : f32
      linalg.yield %22 : f32
    } -> tensor<2x4xf32>
    %14 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%11, %arg2 : tensor<2x4xf32>, tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %in_9: f32, %out: f32):
      %19 = arith.mulf %in, %in_9 : f32
      linalg.yield %19 : f32
    } -> tensor<2x4xf32>
    %15 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%10, %12 : tensor<2x4xf32>, tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %in_9: f32, %out: f32):
      %19 = arith.mulf %in, %in_9 : f32
      linalg.yield %19 : f32
    } -> tensor<2x4xf32>
    %16 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%14, %15 : tensor<2x4xf32>, tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %in_9: f32, %out: f32):
      %19 = arith.addf %in, %in_9 : f32
      linalg.yield %19 : f32
    } -> tensor<2x4xf32>
    %17 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%16 : tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %19 = math.tanh %in : f32
      linalg.yield %19 : f32
    } -> tensor<2x4xf32>
    %18 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]} ins(%13, %17 : tensor<2x4xf32>, tensor<2x4xf32>) outs(%9 : tensor<2x4xf32>) {
    ^bb0(%in: f32, %in_9: f32, %out: f32):
      %19 = arith.mulf %in, %in_9 : f32
      linalg.yield %19 : f32
    } -> tensor<2x4xf32>
    return %18, %16 : tensor<2x4xf32>, tensor<2x4xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_16_torch.float32_1: "0x040000006420783EA081C6BD40C2C83D9C0FF8BED0177DBE602E3E3EA0EDC9BCF42476BEEC4CDFBE0EB4A23E60E2CDBD4887FBBE1CFCF63E2027793EA41F99BE3AD6BABE",
      torch_tensor_16_3_torch.float32: "0x040000000CD2113E402CF23D80CF343CB8CE923EB8DADFBD6CB196BE9881433E7099083E7CF1423E407963BDA8E387BDE0C522BD6C01073E9E71C4BE729BEEBE9C963F3E34298CBE90482CBDE8F00D3E28A08F3D9208A53EC03A863D6084FD3D805137BD0827973DECBC3B3E9CA5AE3E2690F2BEC44755BEF8B7E5BEA8214CBE680D9C3E7C8FF2BE7261E5BEDA3A943E702D97BE0A1ABB3E9C881F3E3C85003E9E5ECB3EAE21EDBEB277BB3E580A263E4E8CABBEC826F93DB4B10EBE08834DBE30CE5DBD",
      torch_tensor_16_torch.float32: "0x040000004660F73E00D1083BD2F699BE7A50933E584CD5BD504B0C3DE85B85BEA6D4D8BEF203AABE60E060BDA254B9BEDC50FC3E8053B13B880244BE4C5A4A3E2CF6E2BE",
      torch_tensor_16_4_torch.float32: "0x04000000DC6371BE16DBDF3EFA56DC3ED0795ABDCC03E3BE2093FABCF04F073DA41DAB3E00C9833CFC03153E04DA073E3A4191BE1CCB9EBE1ECEE4BE00A980BBDC941E3E609F11BD947DF83E4057C3BD020CA7BEF8AAAA3D542F10BE28618CBD1A0DF83E800C6BBC6EA0DF3E28C0883DA4793EBE54B0BB3E32D391BE2086873C282BE63D98CD653E6A33ECBEA0EEC83C209104BE56FBA53E60422C3E44354D3E2AEC993E1041E5BDE03603BD7E60CD3E4E55CEBEC6F3B0BE50D2153D3CD14ABE0095EA3CE223E23E60696DBD4246DABE64BE68BE161AEB3E40F6E0BD2C8060BEFC76663EE0887D3DC0B5E1BE8231D53EF228903EEA82DE3E040D603E709F2CBE182427BE"
    }
  }
#-}
