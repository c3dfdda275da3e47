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

// AutoGPTQ gave every module one.
bool is_zero_bias(const std::string& name, const EncodedTensor& tensor) {
  if (!name.ends_with(".bias") || tensor.shape().size() != 1 || tensor.dtype() != DType::f32) return false;
  const Tensor numbers = tensor.decoded();
  return std::ranges::count(numbers.values<float>(), 0.0F) == numbers.size();
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t index = 0; index < std::min(kShown, names.size()); ++index) text += (index ? ", " : "") + names[index];
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

}  // namespace

Checkpoint::Checkpoint(const std::map<std::string, Tensor>& tensors, std::string origin) : origin_(std::move(origin)) {
  for (const auto& [name, tensor] : tensors) add(plain_name(name), {name, make_constant(tensor)});
}

Checkpoint::Checkpoint(std::map<std::string, Constant> weights, std::string origin) : origin_(std::move(origin)) {
  for (auto& [name, weight] : weights) add(plain_name(name), {name, std::move(weight)});
}

Checkpoint Checkpoint::of_shapes_only() {
  Checkpoint checkpoint(std::map<std::string, Constant>{}, "");
  checkpoint.shapes_only_ = true;
  return checkpoint;
}

void Checkpoint::add(const std::string& key, StoredWeight weight) {
  if (has(key))
    fail("{} holds both {} and {}, which name the same weight. Remove one of them.", origin_, weights_[key].name,
         weight.name);
  weights_[key] = std::move(weight);
}

void Checkpoint::rename(const std::string& prefix, const std::string& replacement) {
  for (auto& [key, weight] : std::exchange(weights_, {}))
    add(key.starts_with(prefix) ? replacement + key.substr(prefix.size()) : key, std::move(weight));
}

void Checkpoint::discard(const std::string& prefix) {
  std::erase_if(weights_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

Constant Checkpoint::remove(const std::string& name) {
  const auto found = weights_.extract(name);
  return found ? found.mapped().data : nullptr;
}

StoredWeight Checkpoint::take(const std::string& name, const std::vector<int64_t>& shape) {
  StoredWeight weight = take_with_input(name, shape);
  if (weight.input != LinearInput{})
    fail(
        "{}: {} comes with its inputs reordered or rounded, which planish cannot do for that module. Use the float "
        "model.",
        origin_, weight.name);
  return weight;
}

StoredWeight Checkpoint::take_with_input(const std::string& name, const std::vector<int64_t>& shape) {
  auto found = weights_.extract(name);
  if (!found) {
    if (!shapes_only_) missing_.push_back(name);
    return {name, make_constant(Tensor(DType::f32, shape, nullptr, nullptr))};
  }
  auto& [source_name, data, input] = found.mapped();
  if (data->shape() != shape)
    fail("{}: {} has the shape {} but config.json implies {}. Check that the config belongs to these weights.", origin_,
         source_name, shape_text(data->shape()), shape_text(shape));
  if (!is_float(data->dtype()) || is_narrow(data->dtype()))
    fail(
        "{}: {} holds {}, but no quantization_config in config.json and no scales say how to read it. Use the float "
        "model.",
        origin_, source_name, name_of(data->dtype()));
  return {source_name, data->dtype() == DType::f64 ? make_constant(converted(data->codes(), DType::f32)) : data,
          std::move(input)};
}

void Checkpoint::finish() const {
  std::vector<std::string> unused;
  std::vector<std::string> unused_in_layers;
  for (const auto& [name, entry] : weights_) {
    if (is_derived(name) || is_zero_bias(name, *entry.data)) continue;
    unused.push_back(entry.name);
    const auto fits = [&key = name](const std::string& prefix) { return key.starts_with(prefix); };
    if (std::ranges::any_of(required_prefixes_, fits)) unused_in_layers.push_back(entry.name);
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
