#include "convert/gguf/names.h"

#include "base/error.h"

namespace planish {
namespace {

// A file is read as the first family of its architecture.
constexpr std::pair<std::string_view, std::string_view> kGgufFamilies[]{
    {"gemma2", "gemma2"}, {"gemma3", "gemma3_text"}, {"gemma3", "gemma3"}, {"gpt2", "gpt2"},
    {"llama", "llama"},   {"llama", "mistral"},      {"llama", "mixtral"}, {"phi3", "phi3"},
    {"qwen2", "qwen2"},   {"qwen2moe", "qwen2_moe"}, {"qwen3", "qwen3"},   {"qwen3moe", "qwen3_moe"}};

struct ModuleList {
  std::string stored_prefix;
  std::string module_prefix;
  std::vector<GgufModule> all;

  void add(const std::string& name, const std::string& module, GgufModule::Layout layout = GgufModule::Layout::same) {
    if (!module.empty()) all.push_back({stored_prefix + name, {module_prefix + module}, layout});
  }

  void add_layer(const StackSpec& stack, GgufModule::Layout rotated) {
    const StackSpec::AttentionModules& attention = stack.attention;
    const StackSpec::FeedForward& forward = stack.feed_forward;
    add("attn_norm", attention.norm);
    add("attn_qkv", attention.joined_qkv);
    add("attn_q", attention.query, rotated);
    add("attn_k", attention.key, rotated);
    add("attn_v", attention.value);
    add("attn_q_norm", attention.query_norm);
    add("attn_k_norm", attention.key_norm);
    add("attn_output", attention.output);
    add("post_attention_norm", attention.result_norm);
    add("ffn_norm", forward.norm);
    add("ffn_gate", forward.gate);
    add("ffn_up", forward.joined_gate_up.empty() ? forward.up : forward.joined_gate_up);
    add("ffn_down", forward.down);
    add("post_ffw_norm", forward.result_norm);
    if (stack.mixture) add_experts(*stack.mixture);
  }

  void add_experts(const StackSpec::Mixture& mixture) {
    add("ffn_gate_inp", mixture.router);
    add("ffn_gate_inp_shexp", mixture.shared_gate, GgufModule::Layout::flat);
    const StackSpec::FeedForward& expert = mixture.expert;
    for (const auto& [name, module] : {std::pair<std::string, std::string>{"ffn_gate", expert.gate},
                                       {"ffn_up", expert.up},
                                       {"ffn_down", expert.down}}) {
      all.push_back({stored_prefix + name + "_exps", {}, GgufModule::Layout::stacked});
      for (int64_t index = 0; index < mixture.experts; ++index)
        all.back().modules.push_back(fmt::format("{}{}{}.{}", module_prefix, mixture.expert_prefix, index, module));
      if (!mixture.shared_expert.empty()) add(name + "_shexp", mixture.shared_expert + "." + module);
    }
  }
};

}  // namespace

std::string family_of_gguf_architecture(std::string_view architecture) {
  for (const auto& [stored, family] : kGgufFamilies)
    if (stored == architecture) return std::string(family);
  return "";
}

std::string gguf_architecture_of_family(std::string_view model_type) {
  for (const auto& [stored, family] : kGgufFamilies)
    if (family == model_type) return std::string(stored);
  return "";
}

std::vector<GgufModule> gguf_modules(std::string_view architecture, const DecoderSpec& spec) {
  ModuleList list;
  list.add("token_embd", spec.embedding);
  list.add("position_embd", spec.position_embedding);
  list.add("output_norm", spec.stack.final_norm);
  list.add("output", spec.head);
  for (size_t index = 0; index < spec.stack.attention.layers.size(); ++index) {
    list.stored_prefix = fmt::format("blk.{}.", index);
    list.module_prefix = fmt::format("{}{}.", spec.stack.layer_prefix, index);
    list.add_layer(spec.stack, architecture == "llama" ? GgufModule::Layout::paired : GgufModule::Layout::same);
  }
  return std::move(list.all);
}

}  // namespace planish
