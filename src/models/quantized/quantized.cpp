#include "models/quantized/quantized.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/strings.h"

namespace planish {

std::string one_of(const Config& settings, const std::string& key, const std::vector<std::string>& known) {
  std::string value = lower_case(settings.text(key, known[0]));
  if (!std::ranges::count(known, value))
    settings.refuse(
        key, fmt::format("planish reads only {}. Use such a checkpoint, or the float model", fmt::join(known, ", ")));
  return value;
}

std::pair<int64_t, int64_t> block_size(const Config& settings, const std::string& key) {
  const std::vector<int64_t> sides = settings.integers(key);
  if (sides.size() != 2 || std::ranges::min(sides) < 1 || std::ranges::max(sides) > INT32_MAX)
    settings.refuse(key, "it must be two positive sizes. Correct the file");
  return {sides[0], sides[1]};
}

QuantizedFormat quantized_format(const Config& settings) {
  // The first checkpoints of bitsandbytes named no method, nor did those of GPTQ.
  for (const char* key : {"load_in_4bit", "load_in_8bit"})
    if (!settings.has("quant_method") && settings.flag(key, false))
      settings.refuse(key, "planish cannot read checkpoints of bitsandbytes. Use the float model");
  const std::string method = one_of(settings, "quant_method", {"gptq", "awq", "compressed-tensors", "fp8", "vptq"});
  if (method == "gptq") return gptq_format(settings);
  if (method == "awq") return awq_format(settings);
  if (method == "vptq") return vptq_format(settings);
  return method == "fp8" ? fp8_format(settings) : compressed_tensors_format(settings);
}

QuantizedFormat quantized_format_of_model(const Config& config) {
  for (const char* key : {"quantization_config", "compression_config"})
    if (config.has(key)) return quantized_format(config.section(key));
  return {};
}

}  // namespace planish
