#pragma once

#include <functional>

#include "base/json.h"
#include "formats/safetensors.h"
#include "ir/encoded_tensor.h"

// The ways in which a transformers checkpoint holds quantized modules.

namespace planish {

struct CheckpointTensor {
  TensorEntry entry;
  std::vector<Constant> parts;
  /// What a band of the parts adds to the file.
  std::function<Tensor(const EncodedTensor&)> contents;

  uint64_t bytes() const { return element_count(entry.shape) * size_of(entry.dtype); }
};

struct CheckpointModule {
  std::string name;
  /// Their rows follow each other.
  std::vector<Constant> parts;
  bool rounds_inputs = false;
  bool has_bias = false;
  bool is_expert = false;

  const Encoding& encoding() const { return parts[0]->encoding(); }
  std::vector<int64_t> shape() const {
    std::vector<int64_t> whole = parts[0]->shape();
    for (const Constant& part : std::span(parts).subspan(1)) whole[0] += part->shape()[0];
    return whole;
  }
};

struct CheckpointForm {
  const char* name;
  /// Whether q, k and v must be rounded alike, and gate and up, and all experts.
  bool joins_modules;
  /// Those that are offered. None if they depend on each weight.
  std::span<const char* const> usual_encodings;
  /// These three are for packed codes.
  bool (*holds)(const Encoding& encoding, int64_t columns);
  std::vector<CheckpointTensor> (*tensors)(const CheckpointModule& module);
  /// The quantization_config. `ignored` are the Linear modules that stay floats.
  Json (*config)(std::span<const CheckpointModule> modules, const std::vector<std::string>& ignored,
                 const std::string& head);
  /// Whether transformers can load a mixture of experts in which these modules are packed.
  bool (*loads_as_mixture)(std::span<const CheckpointModule> modules) = [](auto) { return true; };
};

const CheckpointForm& compressed_tensors_form();
const CheckpointForm& vptq_checkpoint_form();

}  // namespace planish
