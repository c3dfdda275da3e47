#pragma once

#include <functional>

#include "models/checkpoint.h"
#include "models/config.h"

namespace planish {

/// Replaces the tensors of each quantized module by one `weight` that holds the same codes and scales.
using QuantizedFormat = std::function<void(Checkpoint&)>;

/// For the settings in `quantization_config`. Throws for any that planish cannot honour.
QuantizedFormat quantized_format(const Config& settings);
/// For a whole config.json. Empty if it describes a float model.
QuantizedFormat quantized_format_of_model(const Config& config);

// Each defined in its file.
QuantizedFormat gptq_format(const Config& settings);
QuantizedFormat awq_format(const Config& settings);
QuantizedFormat compressed_tensors_format(const Config& settings);
QuantizedFormat fp8_format(const Config& settings);
QuantizedFormat vptq_format(const Config& settings);

class QuantizedModule;
/// `layer` is the module's entry in config_for_layers.
Constant take_vptq_weight(QuantizedModule& module, const Config& layer);

/// The setting, which must be one of `known`, in lower case. The first of those is the default.
std::string one_of(const Config& settings, const std::string& key, const std::vector<std::string>& known);
/// Rows and columns.
std::pair<int64_t, int64_t> block_size(const Config& settings, const std::string& key);

}  // namespace planish
