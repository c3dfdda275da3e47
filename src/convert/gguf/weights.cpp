#include "convert/gguf/weights.h"

#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "convert/gguf/blocks.h"
#include "convert/gguf/names.h"

namespace planish {
namespace {

Constant gguf_constant(const GgufFile& file, const std::string& name) {
  const auto found = file.tensors().find(name);
  if (found == file.tensors().end()) fail("{} lacks the tensor {}. Convert the model again.", file.name(), name);
  const auto& [type, shape, bytes, owner] = found->second;
  try {
    return constant_from_ggml(type, shape,
                              {DType::u8, {std::ssize(bytes)}, const_cast<std::byte*>(bytes.data()), owner});
  } catch (const Error& error) {
    fail("{}, at {}: {}.", file.name(), printable(name), error.what());
  }
}

Constant with_halves_apart(const Constant& weight, int64_t head_size) {
  const int64_t outputs = weight->shape().empty() ? 1 : weight->shape()[0];
  if (outputs % head_size != 0 || weight->shape().size() > 2) return weight;  // its shape is refused later
  std::vector<int64_t> rows(outputs);
  for (int64_t row = 0; row < outputs; ++row) rows[row_before_pairing(row, head_size)] = row;
  if (weight->shape().size() == 2) return weight->picked_rows(rows);
  return make_constant(weight->decoded().reshaped({outputs, 1}))->picked_rows(rows)->reshaped({outputs});
}

class WeightRenamer {
 public:
  WeightRenamer(const GgufFile& file, const DecoderSpec& spec) : file_(file), spec_(spec) {}

  std::map<std::string, Constant> rename() {
    for (const GgufModule& module : gguf_modules(file_.at("general.architecture").text(), spec_)) {
      if (module.layout == GgufModule::Layout::stacked)
        rename_experts(module);
      else
        rename_module(module.name, module.modules[0], module.layout);
    }
    used_.insert("rope_freqs.weight");
    if (file_.tensors().contains("rope_factors_long.weight"))
      used_.insert({"rope_factors_long.weight", "rope_factors_short.weight"});
    // Ollama keeps a model's vision tower in the same file.
    for (const auto& [name, tensor] : file_.tensors())
      if (!used_.contains(name) && !name.starts_with("v.") && !name.starts_with("mm."))
        fail(
            "{} has the tensor {}, for which planish has no use, and running without it would be wrong. Use the "
            "model's checkpoint.",
            file_.name(), printable(name));
    return std::move(weights_);
  }

 private:
  Constant take(const std::string& name) {
    if (!file_.tensors().contains(name)) return nullptr;
    used_.insert(name);
    return gguf_constant(file_, name);
  }

  void rename_module(const std::string& from, const std::string& to, GgufModule::Layout layout) {
    for (const char* part : {".weight", ".bias"}) {
      if (part == std::string_view(".bias") && to == spec_.head) continue;
      Constant weight = take(from + part);
      if (!weight) continue;
      if (layout == GgufModule::Layout::paired) weight = with_halves_apart(weight, spec_.stack.attention.head_size);
      if (layout == GgufModule::Layout::flat) weight = make_constant(weight->decoded().reshaped({1, weight->size()}));
      weights_[checkpoint_name(spec_, to) + part] = weight;
    }
  }

  void rename_experts(const GgufModule& experts) {
    const Constant stack = take(experts.name + ".weight");
    if (stack && (stack->shape().size() != 3 || stack->shape()[0] != std::ssize(experts.modules)))
      fail("{}: {}.weight does not hold {} experts. Convert the model again.", file_.name(), experts.name,
           experts.modules.size());
    for (int64_t index = 0; const std::string& expert : experts.modules) {
      if (stack)
        weights_[checkpoint_name(spec_, expert) + ".weight"] =
            stack->row_range(index * stack->shape()[1], stack->shape()[1]);
      else  // the first files of Mixtral
        rename_module(fmt::format("{}.{}", experts.name.substr(0, experts.name.rfind("_exps")), index), expert,
                      GgufModule::Layout::same);
      ++index;
    }
  }

  const GgufFile& file_;
  const DecoderSpec& spec_;
  std::set<std::string> used_;
  std::map<std::string, Constant> weights_;
};

}  // namespace

Checkpoint gguf_checkpoint(const GgufFile& file, const DecoderSpec& spec) {
  return {WeightRenamer(file, spec).rename(), file.name()};
}

std::vector<float> gguf_numbers(const GgufFile& file, const std::string& name) {
  constexpr int64_t kMaxNumbers = 1 << 16;
  const Constant tensor = gguf_constant(file, name);
  if (tensor->size() > kMaxNumbers)
    fail("{}: {} is too large for its purpose. Convert the model again.", file.name(), name);
  const Tensor numbers = tensor->decoded();
  return {numbers.values<float>().begin(), numbers.values<float>().end()};
}

}  // namespace planish
