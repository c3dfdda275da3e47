#include "convert/lora_base.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "base/tensor.h"

namespace planish {
namespace {

std::string inner_name(const std::string& name) { return name.substr(name.find('.') + 1); }

// The name that transformers gives a stored tensor as it loads it, and so the one that peft saves.
std::string loaded_name(const std::string& name) {
  for (const auto& [stored, loaded] :
       {std::pair<std::string, std::string>{"language_model.model.", "model.language_model."},
        {"language_model.lm_head.", "lm_head."},
        {"vision_tower.vision_model.", "model.vision_tower."}})
    if (name.starts_with(stored)) return loaded + name.substr(stored.size());
  if (name.ends_with(".gamma")) return name.substr(0, name.size() - 5) + "weight";
  return name.ends_with(".beta") ? name.substr(0, name.size() - 4) + "bias" : name;
}

}  // namespace

BaseWeights::BaseWeights(std::map<std::string, Tensor>& weights, std::string adapter)
    : weights_(weights), adapter_(std::move(adapter)) {
  for (const auto& [name, tensor] : weights)
    by_inner_name_[inner_name(loaded_name(name))] = by_name_[loaded_name(name)] = &weights[name];
}

Tensor* BaseWeights::find(const std::string& name) {
  if (weights_.contains(name)) return &weights_[name];
  if (by_name_.contains(name)) return by_name_[name];
  if (by_name_.contains(inner_name(name))) return by_name_[inner_name(name)];
  return by_inner_name_.contains(name) ? by_inner_name_[name] : nullptr;
}

Tensor& BaseWeights::at(const std::string& name) {
  Tensor* found = find(name);
  if (!found) misfit(fmt::format("the base has no {}", printable(name)));
  return *found;
}

void BaseWeights::misfit(std::string_view how) const {
  fail("{} does not fit its base: {}. Give the model that it was trained on with --base.", adapter_, how);
}

Tensor with_rows(const Tensor& table, const std::vector<int64_t>& ids, const Tensor& rows, const BaseWeights& base) {
  if (table.shape().size() != 2 || rows.shape() != std::vector{std::ssize(ids), table.shape()[1]} ||
      std::ranges::any_of(ids, [&](int64_t id) { return id < 0 || id >= table.shape()[0]; }))
    base.misfit("trainable_token_indices does not match the table of tokens");
  Tensor result = TensorView(converted(table, DType::f32)).copy();
  const Tensor numbers = converted(rows, DType::f32);
  const int64_t width = table.shape()[1];
  for (size_t row = 0; row < ids.size(); ++row)
    std::ranges::copy(numbers.values<float>().subspan(row * width, width), &result.values<float>()[ids[row] * width]);
  return result;
}

LowRankUpdate update_of(const std::string& module, const std::map<std::string, Tensor>& parts, const Tensor& weight,
                        bool is_conv1d, const BaseWeights& base) {
  const bool is_table = parts.contains("lora_embedding_A");
  const auto factor = [&](const char* name) {
    const auto found = parts.find(name);
    if (found == parts.end() || found->second.shape().size() < 2 || found->second.size() == 0)
      base.misfit(fmt::format("{}.{} is missing or is no matrix", printable(module), name));
    return converted(found->second, DType::f32)
        .reshaped({found->second.shape()[0], found->second.size() / found->second.shape()[0]});
  };
  LowRankUpdate update{.up = factor(is_table ? "lora_embedding_B" : "lora_B.weight"),
                       .down = factor(is_table ? "lora_embedding_A" : "lora_A.weight"),
                       .transposed = is_table || is_conv1d};
  for (const char* name : {"lora_magnitude_vector", "lora_magnitude_vector.weight"})
    if (parts.contains(name)) update.magnitudes = converted(parts.at(name), DType::f32);
  const int64_t outputs = update.up.shape()[0];
  const int64_t inputs = update.down.shape()[1];
  const int64_t rows = update.transposed ? inputs : outputs;
  if (weight.shape().size() < 2 || weight.shape()[0] != rows ||
      weight.size() / rows != (update.transposed ? outputs : inputs) ||
      update.up.shape()[1] != update.down.shape()[0] ||
      (update.magnitudes.size() != 0 && update.magnitudes.size() != outputs))
    base.misfit(fmt::format("{} has the shape {}, and its factors {} and {}", printable(module),
                            shape_text(weight.shape()), shape_text(update.up.shape()),
                            shape_text(update.down.shape())));
  return update;
}

Tensor with_bias_update(const Tensor& bias, const Tensor& update, float scale, const BaseWeights& base) {
  if (bias.shape() != update.shape()) base.misfit("a lora_B.bias has another shape than the bias");
  Tensor result = TensorView(converted(bias, DType::f32)).copy();
  const Tensor numbers = converted(update, DType::f32);
  for (int64_t at = 0; at < result.size(); ++at) result.values<float>()[at] += scale * numbers.values<float>()[at];
  return result;
}

}  // namespace planish
