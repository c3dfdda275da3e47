#include "convert/checkpoint_forms.h"
#include "ir/vptq_matrix.h"

namespace planish {
namespace {

std::vector<CheckpointTensor> vptq_tensors(const CheckpointModule& module) {
  std::vector<CheckpointTensor> tensors;
  for (const auto* name = VptqMatrix::kNames.data(); const Tensor& part : module.parts[0]->parts()) {
    const TensorEntry entry{fmt::format("{}.{}", module.name, *name++), part.dtype(), part.shape()};
    if (part.size() == 0) continue;
    const Constant whole = make_plain_constant(part.reshaped({1, part.size()}));
    tensors.push_back({entry, {whole}, [](const EncodedTensor& band) { return band.codes(); }});
  }
  return tensors;
}

// The vptq package passes each layer's keys to its VQuantLinear, so there may be no others.
Json vptq_config(std::span<const CheckpointModule> modules, const std::vector<std::string>& ignored,
                 const std::string& /*head*/) {
  Json config{{"quant_method", "vptq"}, {"shared_layer_config", Json::object()}, {"modules_to_not_convert", ignored}};
  const auto count = [](int bits) { return bits ? 1 << bits : -1; };
  for (const CheckpointModule& module : modules) {
    const VptqMatrix matrix(*module.parts[0]);
    const VptqForm& form = matrix.form;
    config["config_for_layers"][module.name] = {
        {"in_features", module.shape()[1]},
        {"out_features", module.shape()[0]},
        {"vector_lens", {form.outliers ? form.outlier_length : -1, form.length}},
        {"num_centroids", {count(form.outlier_bits), count(form.bits)}},
        {"num_res_centroids", {-1, count(form.residual_bits)}},
        {"group_num", form.groups},
        {"group_size", matrix.group_size()},
        {"outlier_size", form.outliers},
        {"indices_as_float", false},
        {"enable_norm", form.normalizes},
        {"enable_perm", form.permutes},
        {"is_indice_packed", true},
        {"bias", module.has_bias}};
  }
  return config;
}

}  // namespace

const CheckpointForm& vptq_checkpoint_form() {
  static const CheckpointForm form{"vptq",       false,
                                   {},           [](const Encoding& encoding, int64_t) { return encoding.is_vptq(); },
                                   vptq_tensors, vptq_config};
  return form;
}

}  // namespace planish
