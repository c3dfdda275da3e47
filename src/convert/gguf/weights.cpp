#include "convert/gguf/weights.h"

#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "convert/gguf/blocks.h"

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

// llama.cpp rotates neighbouring elements of a Llama's head, where the family rotates its halves.
Constant with_halves_apart(const Constant& weight, int64_t head_size) {
  const int64_t outputs = weight->shape().empty() ? 1 : weight->shape()[0];
  if (outputs % head_size != 0 || weight->shape().size() > 2) return weight;  // its shape is refused later
  std::vector<int64_t> rows(outputs);
  for (int64_t row = 0; row < outputs; ++row) {
    const int64_t within = row % head_size;
    rows[row] = row - within + within % (head_size / 2) * 2 + within / (head_size / 2);
  }
  if (weight->shape().size() == 2) return weight->picked_rows(rows);
  return make_constant(weight->decoded().reshaped({outputs, 1}))->picked_rows(rows)->reshaped({outputs});
}

class WeightRenamer {
 public:
  WeightRenamer(const GgufFile& file, const DecoderSpec& spec)
      : file_(file),
        spec_(spec),
        is_llama_(file.at("general.architecture").text() == "llama"),
        root_(spec.position_embedding.empty() ? "model." : "transformer.") {}

  std::map<std::string, Constant> rename() {
    rename_module("token_embd", root_ + spec_.embedding);
    if (!spec_.position_embedding.empty()) rename_module("position_embd", root_ + spec_.position_embedding);
    rename_module("output_norm", root_ + spec_.stack.final_norm);
    rename_module("output", spec_.head);
    for (size_t index = 0; index < spec_.stack.attention.layers.size(); ++index)
      rename_layer(fmt::format("blk.{}.", index), fmt::format("{}{}{}.", root_, spec_.stack.layer_prefix, index));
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

  void rename_module(const std::string& from, const std::string& to) {
    const bool is_rotated = is_llama_ && (from.ends_with(".attn_q") || from.ends_with(".attn_k"));
    for (const char* part : {".weight", ".bias"}) {
      if (part == std::string_view(".bias") && to == spec_.head) continue;
      if (const Constant weight = take(from + part))
        weights_[to + part] = is_rotated ? with_halves_apart(weight, spec_.stack.attention.head_size) : weight;
    }
  }

  void rename_layer(const std::string& from, const std::string& to) {
    const StackSpec::AttentionModules& attention = spec_.stack.attention;
    const StackSpec::FeedForward& forward = spec_.stack.feed_forward;
    const std::vector<std::pair<const char*, std::string>> modules{
        {"attn_norm", attention.norm},
        {"attn_qkv", attention.joined_qkv},
        {"attn_q", attention.query},
        {"attn_k", attention.key},
        {"attn_v", attention.value},
        {"attn_q_norm", attention.query_norm},
        {"attn_k_norm", attention.key_norm},
        {"attn_output", attention.output},
        {"post_attention_norm", attention.result_norm},
        {"ffn_norm", forward.norm},
        {"ffn_gate", forward.gate},
        {"ffn_up", forward.joined_gate_up.empty() ? forward.up : forward.joined_gate_up},
        {"ffn_down", forward.down},
        {"post_ffw_norm", forward.result_norm}};
    for (const auto& [stored, module] : modules)
      if (!module.empty()) rename_module(from + stored, to + module);
    if (spec_.stack.mixture) rename_experts(from, to, *spec_.stack.mixture);
  }

  void rename_experts(const std::string& from, const std::string& to, const StackSpec::Mixture& mixture) {
    rename_module(from + "ffn_gate_inp", to + mixture.router);
    for (const auto& [stored, module] : {std::pair{"ffn_gate", mixture.expert.gate},
                                         {"ffn_up", mixture.expert.up},
                                         {"ffn_down", mixture.expert.down}}) {
      const Constant stack = take(from + stored + "_exps.weight");
      if (stack && (stack->shape().size() != 3 || stack->shape()[0] != mixture.experts))
        fail("{}: {}{}_exps.weight does not hold {} experts. Convert the model again.", file_.name(), from, stored,
             mixture.experts);
      for (int64_t index = 0; index < mixture.experts; ++index) {
        const std::string expert = fmt::format("{}{}{}.{}", to, mixture.expert_prefix, index, module);
        if (stack)
          weights_[expert + ".weight"] = stack->row_range(index * stack->shape()[1], stack->shape()[1]);
        else  // the first files of Mixtral
          rename_module(fmt::format("{}{}.{}", from, stored, index), expert);
      }
      if (!mixture.shared_expert.empty())
        rename_module(from + stored + "_shexp", fmt::format("{}{}.{}", to, mixture.shared_expert, module));
    }
    if (mixture.shared_gate.empty()) return;
    if (const Constant gate = take(from + "ffn_gate_inp_shexp.weight"))
      weights_[to + mixture.shared_gate + ".weight"] = make_constant(gate->decoded().reshaped({1, gate->size()}));
  }

  const GgufFile& file_;
  const DecoderSpec& spec_;
  bool is_llama_;
  std::string root_;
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
