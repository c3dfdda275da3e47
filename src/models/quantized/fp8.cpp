// FP8: `weight` in E4M3, times a scale for the tensor, for each row or for each block.

#include "models/quantized/quantized.h"
#include "models/quantized/quantized_module.h"

namespace planish {
namespace {

void read_fp8_module(QuantizedModule& module, const std::string& scale_name, std::pair<int64_t, int64_t> block) {
  const Tensor codes = module.take("weight", {DType::f8e4m3fn}, {-1, -1});
  const int64_t rows = codes.shape()[0];
  const int64_t columns = codes.shape()[1];
  const Tensor scales = module.take_scales(scale_name);
  if (scales.size() == 1) block = {0, 0};
  if (scales.size() == rows && TensorView(scales).columns() == 1) block = {1, 0};
  // These serve only a GPU's FP8 products. On a CPU, transformers too leaves activations as they are.
  module.discard("input_scale");
  module.discard("activation_scale");
  module.put_weight({rows, columns, Encoding::Codes::fp8, 8, codes, byte_reader(codes, 0),
                     module.by_blocks(scales, rows, columns, block.first, block.second)});
}

}  // namespace

QuantizedFormat fp8_format(const Config& settings) {
  one_of(settings, "fmt", {"e4m3"});
  one_of(settings, "expert_dtype", {"fp8"});
  one_of(settings, "activation_scheme", {"dynamic", "static"});
  if (settings.has("kv_cache_scheme"))
    settings.refuse("kv_cache_scheme", "planish cannot round the KV cache in that way. Use a checkpoint without it");
  const std::pair<int64_t, int64_t> block = settings.has("weight_block_size")
                                                ? block_size(settings, "weight_block_size")
                                                : std::pair<int64_t, int64_t>{128, 128};
  return [block](Checkpoint& checkpoint) {
    // Despite its name, the first too is a factor.
    for (const char* scale_name : {"weight_scale_inv", "weight_scale"})
      for (QuantizedModule& module : QuantizedModule::all_with(checkpoint, scale_name))
        read_fp8_module(module, scale_name, block);
  };
}

}  // namespace planish
