// VPTQ: the tensors of a packed module are the parts of a VptqMatrix as they are.

#include <bit>

#include "base/error.h"
#include "ir/vptq_matrix.h"
#include "models/quantized/quantized.h"
#include "models/quantized/quantized_module.h"

namespace planish {
namespace {

// Each is that of the outliers and then that of the rest, with -1 for none.
std::array<int64_t, 2> vptq_pair(const Config& layer, const char* key) {
  const std::vector<int64_t> pair = layer.integers(key);
  if (pair.size() != 2 || std::ranges::min(pair) < -1 || std::ranges::max(pair) > 1 << VptqForm::kMostBits)
    layer.refuse(key, "it must be two numbers up to 65536. Correct the file");
  return {pair[0], pair[1]};
}

VptqForm vptq_form(const Config& layer) {
  one_of(layer, "vector_quant_dim", {"out"});
  if (layer.size("norm_dim", 0, 0) != 0)
    layer.refuse("norm_dim", "planish reads a scale for each input. Use such a checkpoint, or the float model");
  const auto index_bits = [&](const char* key, size_t which) {
    const int64_t count = vptq_pair(layer, key).at(which);
    if (count > 0 && !std::has_single_bit<uint64_t>(count))
      layer.refuse(key, "planish reads codebooks whose sizes are powers of two");
    return count > 0 ? std::countr_zero<uint64_t>(count) : 0;
  };
  const auto [outlier_length, length] = vptq_pair(layer, "vector_lens");
  VptqForm form{.length = static_cast<int>(length),
                .bits = index_bits("num_centroids", 1),
                .residual_bits = index_bits("num_res_centroids", 1),
                .groups = static_cast<int>(layer.size("group_num", 1)),
                .permutes = layer.flag("enable_perm", false),
                .normalizes = layer.flag("enable_norm", false)};
  if (outlier_length > 1 && index_bits("num_centroids", 0) && layer.size("outlier_size", 0, 0)) {
    form.outliers = static_cast<int>(layer.size("outlier_size"));
    form.outlier_length = static_cast<int>(outlier_length);
    form.outlier_bits = index_bits("num_centroids", 0);
    if (index_bits("num_res_centroids", 0)) layer.refuse("num_res_centroids", "outliers can have no residuals");
  }
  if (!form.is_sound()) layer.refuse("vector_lens", "planish reads vectors of 1 to 16, with two or more centroids");
  return form;
}

// Indices of 16 bits are stored under any type of that size.
Tensor take_vptq_indices(QuantizedModule& module, const std::string& name, const std::vector<int64_t>& shape) {
  const Tensor stored = module.take(name, {DType::i16, DType::u16, DType::f16, DType::i64}, shape);
  const Tensor narrow = stored.dtype() == DType::i64 ? converted(stored, DType::u16) : stored;
  return {DType::i16, shape, narrow.data(), std::make_shared<Tensor>(narrow)};
}

Tensor packed_vptq_indices(QuantizedModule& module, const VptqForm& form, const PartType& type, int64_t group_size) {
  const std::vector<int64_t> shape{type.shape[0], type.shape[1], group_size};
  const Tensor main = take_vptq_indices(module, "indices", shape);
  const Tensor residual = form.residual_bits ? take_vptq_indices(module, "res_indices", shape) : Tensor();
  Tensor packed(type.dtype, type.shape);
  for (int64_t at = 0; at < main.size(); ++at) {
    const uint32_t first = main.values<uint16_t>()[at];
    const uint32_t second = form.residual_bits ? residual.values<uint16_t>()[at] : 0;
    if (first >> form.bits || second >> form.residual_bits) module.refuse("has an index beyond its codebook");
    put_vptq_field(&packed.values<uint32_t>()[at / group_size * type.shape[2]], at % group_size, form.field_bits(),
                   first | second << form.bits);
  }
  return packed;
}

}  // namespace

Constant take_vptq_weight(QuantizedModule& module, const Config& layer) {
  VptqForm form = vptq_form(layer);
  const std::vector<int64_t> shape{layer.size("out_features"), layer.size("in_features")};
  const int64_t group_size = layer.size("group_size");
  if (form.outliers + form.groups * group_size != shape[1])
    layer.refuse("group_size", "the groups and the outliers must add up to in_features. Correct the file");
  const Tensor centroids = module.take("centroids.weight", {DType::f16, DType::bf16, DType::f32});
  form.dtype = centroids.dtype();

  std::vector<Tensor> parts;
  for (const PartType& type : VptqMatrix::part_types(shape, form)) {
    const char* name = VptqMatrix::kNames.at(parts.size());
    if (element_count(type.shape) == 0) {
      module.discard(name);
      parts.emplace_back(type.dtype, type.shape);
    } else if (parts.size() == VptqMatrix::kCentroids) {
      if (centroids.shape() != type.shape) module.refuse("has other centroids than its settings say");
      parts.push_back(centroids);
    } else if (parts.size() == VptqMatrix::kIndices) {
      parts.push_back(module.has(name, DType::i32) ? module.take(name, {DType::i32}, type.shape)
                                                   : packed_vptq_indices(module, form, type, group_size));
    } else {
      parts.push_back(type.dtype == DType::i16 ? take_vptq_indices(module, name, type.shape)
                                               : module.take(name, {type.dtype}, type.shape));
    }
  }
  const auto weight = std::make_shared<const EncodedTensor>(shape, Encoding::of_vptq(form), std::move(parts));
  if (!VptqMatrix(*weight).has_sound_order()) module.refuse("has a perm that does not name each input once");
  return weight;
}

QuantizedFormat vptq_format(const Config& settings) {
  return [own = settings.section("config_for_layers"),
          shared = settings.section("shared_layer_config")](Checkpoint& checkpoint) {
    for (QuantizedModule& module : QuantizedModule::all_with(checkpoint, "indices")) {
      const std::string& name = module.name();
      const Config layer = own.has(name) ? own.section(name) : shared.section(name.substr(name.rfind('.') + 1));
      if (layer.empty()) module.refuse("has no entry in config_for_layers");
      module.put_weight(take_vptq_weight(module, layer));
    }
  };
}

}  // namespace planish
