#include "models/checkpoint.h"

#include "base/error.h"
#include "base/progress.h"

namespace planish {
namespace {

std::string plain_name(std::string name) {
  constexpr std::string_view kCompiled = "_orig_mod.";
  for (size_t at = 0; (at = name.find(kCompiled)) != std::string::npos;) name.erase(at, kCompiled.size());
  for (const std::string_view prefix : {"module.", "model.", "transformer."})
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  if (name.ends_with(".gamma")) name.replace(name.size() - 5, 5, "weight");
  if (name.ends_with(".beta")) name.replace(name.size() - 4, 4, "bias");
  return name;
}

// Older transformers saved masks and frequencies that follow from the config.
bool is_derived(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".masked_bias") || name.ends_with("rotary_emb.inv_freq");
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t index = 0; index < std::min(kShown, names.size()); ++index) text += (index ? ", " : "") + names[index];
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

}  // namespace

Checkpoint::Checkpoint(std::map<std::string, Tensor> tensors, std::string origin) : origin_(std::move(origin)) {
  for (auto& [name, tensor] : tensors) {
    const auto [entry, is_new] = tensors_.emplace(plain_name(name), NamedTensor{name, std::move(tensor)});
    if (!is_new)
      fail("{} holds both {} and {}, which name the same weight. Remove one of them.", origin_, entry->second.name,
           name);
  }
}

Checkpoint Checkpoint::of_shapes_only() {
  Checkpoint checkpoint({}, "");
  checkpoint.shapes_only_ = true;
  return checkpoint;
}

NamedTensor Checkpoint::take(const std::string& name, const std::vector<int64_t>& shape) {
  auto found = tensors_.extract(name);
  if (!found) {
    if (!shapes_only_) missing_.push_back(name);
    return {name, Tensor(DType::f32, shape, nullptr, nullptr)};
  }
  auto& [source_name, tensor] = found.mapped();
  if (tensor.shape() != shape)
    fail("{}: {} has the shape {} but config.json implies {}. Check that the config belongs to these weights.", origin_,
         source_name, shape_text(tensor.shape()), shape_text(shape));
  if (!is_float(tensor.dtype()))
    fail("{}: {} holds {}, so the checkpoint is already quantized. Use the float model that it was made from.", origin_,
         source_name, name_of(tensor.dtype()));
  return {source_name, tensor.dtype() == DType::f64 ? converted(tensor, DType::f32) : tensor};
}

void Checkpoint::finish(const std::string& layer_prefix) const {
  std::vector<std::string> unused;
  std::vector<std::string> unused_in_layers;
  for (const auto& [name, entry] : tensors_) {
    if (is_derived(name)) continue;
    unused.push_back(entry.name);
    if (name.starts_with(layer_prefix)) unused_in_layers.push_back(entry.name);
  }
  if (!missing_.empty())
    fail("{} lacks tensors that config.json implies: {}.{} Check that the config belongs to these weights.", origin_,
         first_few(missing_), unused.empty() ? "" : " It has these unused ones: " + first_few(unused) + ".");
  if (!unused_in_layers.empty())
    fail(
        "{} has layers with tensors that config.json gives no use: {}. Running without them would be wrong. Check that "
        "the config belongs to these weights.",
        origin_, first_few(unused_in_layers));
  if (!unused.empty())
    warn(fmt::format("{}: config.json has no use for these tensors: {}", origin_, first_few(unused)));
}

}  // namespace planish
