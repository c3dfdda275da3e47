#include "convert/gguf/description.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "convert/gguf/names.h"
#include "convert/gguf/weights.h"
#include "models/families.h"

namespace planish {
namespace {

// Writes the config.json that the file could have been made from.
class ConfigTranslator {
 public:
  explicit ConfigTranslator(const GgufFile& file)
      : file_(file), architecture_(file.at("general.architecture").text()) {}

  Json translate() {
    const std::string family = family_of_gguf_architecture(architecture_);
    if (const std::string kind = file_.text("general.type", "model"); kind != "model")
      file_.at("general.type")
          .refuse(fmt::format("is '{}', and planish reads only whole models in GGUF", printable(kind)));
    if (family.empty())
      file_.at("general.architecture")
          .refuse(fmt::format("is '{}'. In GGUF, planish reads gemma2, gemma3, gpt2, llama, phi3, qwen2, qwen2moe, "
                              "qwen3 and qwen3moe. Use the "
                              "model's checkpoint",
                              printable(architecture_)));
    config_["model_type"] = family;
    add_sizes();
    if (architecture_ != "gpt2") add_rope();
    if (number("expert_count", 0) > 0) add_experts();
    if (architecture_.starts_with("gemma")) add_gemma();
    if (architecture_ == "phi3" && number("attention.sliding_window", 0) > 0)
      copy("attention.sliding_window", "sliding_window");
    refuse_unread_keys();
    return config_;
  }

 private:
  const GgufValue* find(const std::string& key) { return file_.find(*read_.insert(architecture_ + "." + key).first); }
  const GgufValue& at(const std::string& key) { return find(key) ? *find(key) : file_.at(architecture_ + "." + key); }
  double number(const std::string& key, double fallback) { return find(key) ? at(key).number() : fallback; }
  double copy(const std::string& key, const char* name) { return config_[name] = at(key).number(); }

  void require(const std::string& key, double supported) {
    if (number(key, supported) != supported)
      at(key).refuse(fmt::format("is {}, and for this model planish supports only {}", at(key).number(), supported));
  }

  // The outputs of a matrix, or of each in a stack; 1 if there is none.
  int64_t outputs_of(const std::string& ending) const {
    for (const auto& [name, tensor] : file_.tensors())
      if (name.ends_with(ending) && tensor.shape.size() >= 2) return tensor.shape[tensor.shape.size() - 2];
    return 1;
  }

  void add_sizes() {
    if (file_.tensors().empty()) fail("{} holds no weights. `planish tokenize` can use its vocabulary.", file_.name());
    config_["vocab_size"] = outputs_of("token_embd.weight");
    config_["tie_word_embeddings"] = !file_.tensors().contains("output.weight");
    copy("context_length", "max_position_embeddings");
    copy("block_count", "num_hidden_layers");
    width_ = copy("embedding_length", "hidden_size");
    heads_ = std::max(copy("attention.head_count", "num_attention_heads"), 1.0);
    config_["num_key_value_heads"] = number("attention.head_count_kv", heads_);
    config_["head_dim"] = head_size_ = number("attention.key_length", std::floor(width_ / heads_));
    require("attention.value_length", head_size_);
    require("attention.head_dim", head_size_);  // Ollama's converter repeats it
    require("attention.causal", 1);
    // Mixtures may state none.
    config_["intermediate_size"] = config_["n_inner"] = std::max(number("feed_forward_length", 1), 1.0);
    if (architecture_ == "gpt2")
      copy("attention.layer_norm_epsilon", "layer_norm_epsilon");
    else if (architecture_ == "gemma3")
      config_["rms_norm_eps"] = number("attention.layer_norm_rms_epsilon", 1e-6);
    else
      copy("attention.layer_norm_rms_epsilon", "rms_norm_eps");
  }

  void add_rope() {
    // Ollama's own converter has other names for Gemma 3's, and writes none for those that see images (4B to 27B).
    const bool is_implied = architecture_ == "gemma3" && !find("rope.global.freq_base") && !find("rope.freq_base");
    config_["rope_theta"] = number("rope.global.freq_base", number("rope.freq_base", is_implied ? 1e6 : 10000));
    const double trained = number("rope.scaling.original_context_length", at("context_length").number());
    const double factor = number("rope.scaling.factor", number("rope.scale_linear", is_implied ? 8 : 0));
    const std::string type(find("rope.scaling.type") ? at("rope.scaling.type").text() : "linear");
    if (architecture_ == "phi3") config_["original_max_position_embeddings"] = trained;
    Json& scaling = config_["rope_scaling"];
    if (architecture_ != "phi3")
      require("rope.dimension_count", head_size_);
    else  // half an element more, as the family rounds down
      config_["partial_rotary_factor"] = (number("rope.dimension_count", head_size_) + 0.5) / head_size_;
    if (file_.tensors().contains("rope_factors_long.weight")) {
      scaling = {{"rope_type", "longrope"},
                 {"long_factor", gguf_numbers(file_, "rope_factors_long.weight")},
                 {"short_factor", gguf_numbers(file_, "rope_factors_short.weight")},
                 {"attention_factor", number("rope.scaling.attn_factor", 1)},
                 {"original_max_position_embeddings", trained}};
      if (factor != 0) require("rope.scaling.factor", 1);
      return;
    }
    require("rope.scaling.attn_factor", 1);
    if (type != "none" && type != "linear" && type != "yarn")
      at("rope.scaling.type").refuse(fmt::format("is '{}', and planish knows none, linear and yarn", printable(type)));
    if (type == "none" || factor == 0) return;
    scaling = {{"rope_type", type}, {"factor", factor}, {"original_max_position_embeddings", trained}};
    if (type != "yarn") return;
    scaling["beta_fast"] = number("rope.scaling.yarn_beta_fast", 32);
    scaling["beta_slow"] = number("rope.scaling.yarn_beta_slow", 1);
    scaling["truncate"] = number("rope.scaling.yarn_truncate", 1) != 0;
  }

  void add_experts() {
    if (architecture_ == "llama") config_["model_type"] = "mixtral";
    copy("expert_count", "num_experts");
    copy("expert_used_count", "num_experts_per_tok");
    config_["norm_topk_prob"] = architecture_ != "qwen2moe";
    // Older files have no keys for these.
    config_["moe_intermediate_size"] =
        number("expert_feed_forward_length", static_cast<double>(outputs_of("ffn_up_exps.weight")));
    config_["shared_expert_intermediate_size"] =
        number("expert_shared_feed_forward_length", static_cast<double>(outputs_of("ffn_up_shexp.weight")));
  }

  void add_gemma() {
    const bool is_second = architecture_ == "gemma2";
    config_["query_pre_attn_scalar"] =
        scales_scores_by_width(architecture_, at("block_count").number()) ? width_ / heads_ : head_size_;
    const auto cap = [&](const char* key, double usual) {
      config_[key] = number(key, usual) == 0 ? Json() : Json(number(key, usual));
    };
    cap("attn_logit_softcapping", is_second ? 50 : 0);
    cap("final_logit_softcapping", is_second ? 30 : 0);
    // The converter of Ollama's that wrote this key put in Gemma 2's cap where the model has none.
    if (!is_second && find("rope.global.freq_base") && config_["final_logit_softcapping"] == 30)
      config_["final_logit_softcapping"] = nullptr;
    if (is_second)
      require("rope.freq_base_swa", config_["rope_theta"]);
    else
      config_["rope_local_base_freq"] = number("rope.local.freq_base", number("rope.freq_base_swa", 10000));

    const double window = number("attention.sliding_window", is_second ? 4096 : 0);
    config_["sliding_window"] = std::max(window, 1.0);
    if (window == 0) config_["sliding_window_pattern"] = 1;
    const GgufValue* pattern = find("attention.sliding_window_pattern");
    if (window == 0 || !pattern) return;
    if (pattern->size() > 1)
      for (const double slides : pattern->numbers())
        config_["layer_types"].push_back(slides != 0 ? "sliding_attention" : "full_attention");
    else if (is_second)
      require("attention.sliding_window_pattern", 2);
    else
      config_["sliding_window_pattern"] = pattern->number();
  }

  void refuse_unread_keys() {
    for (const char* harmless : {"vocab_size", "rope.scaling.finetuned", "expert_used_count"}) find(harmless);
    for (const auto& [key, value] : file_.metadata())
      if (key.starts_with(architecture_ + ".") && !read_.contains(key) &&
          !key.starts_with(architecture_ + ".vision.") && !key.starts_with(architecture_ + ".mm."))
        value.refuse("is a setting that planish cannot honour. Use the model's checkpoint");
  }

  const GgufFile& file_;
  std::string architecture_;
  std::set<std::string> read_;
  Json config_;
  double width_ = 0;
  double heads_ = 0;
  double head_size_ = 0;
};

// Llama 3's scaling is stored as a divisor for each frequency.
void divide_frequencies(const GgufFile& file, std::optional<RopeSpec>& rope) {
  const std::vector<float> divisors = gguf_numbers(file, "rope_freqs.weight");
  if (!rope || divisors.size() != rope->frequencies.size())
    fail("{}: rope_freqs.weight does not fit the model's heads. Convert the model again.", file.name());
  for (size_t index = 0; index < divisors.size(); ++index) rope->frequencies[index] /= divisors[index];
}

}  // namespace

bool scales_scores_by_width(std::string_view architecture, double layers) {
  return (architecture == "gemma2" && layers == 46) || (architecture == "gemma3" && layers == 62);
}

GgufDescription describe_gguf(const GgufFile& file) {
  const Config config = Config::of(ConfigTranslator(file).translate(), file.name() + ", in the terms of config.json");
  DecoderSpec spec = describe_decoder(config);
  StackSpec& stack = spec.stack;
  stack.stored = Modules::Stored::by_output;
  stack.norm.gain_offset = 0;  // Gemma's gains are stored with their 1
  const auto has = [&](const char* name) { return file.tensors().contains(name); };
  stack.attention.qkv_bias = has("blk.0.attn_q.bias") || has("blk.0.attn_qkv.bias");
  stack.attention.output_bias = has("blk.0.attn_output.bias");
  stack.feed_forward.bias = has("blk.0.ffn_down.bias");
  if (has("rope_freqs.weight")) divide_frequencies(file, stack.attention.rope);
  return {config.text("model_type"), json_text(config.values()), spec};
}

}  // namespace planish
