#pragma once

#include "models/config.h"
#include "models/decoder.h"
#include "models/head.h"

namespace planish {

/// What a config says of a model, before any weight is fetched.
struct Blueprint {
  /// Of a model that generates text, and otherwise 0.
  int64_t context = 0;
  /// The caller finishes the checkpoint.
  std::function<Graph(Checkpoint&)> build;
  HeadFacts head;
  /// The first token of an encoder-decoder's answer.
  int64_t decoder_start = 0;
};

/// The values of `model_type` that planish runs without help.
std::vector<std::string> native_families();

/// Whether planish runs the model of this config, and not just its family, without help.
bool is_native(const Config& config, const std::string& task);

/// Describes a model of one of those families. `task` is empty for the checkpoint's own. Throws for a setting that
/// planish lacks.
Blueprint describe_model(const Config& config, const std::string& task);

bool is_decoder_family(const std::string& model_type);
/// For the families that are decoders alone.
DecoderSpec describe_decoder(const Config& config);

// Each defined in its file under families/.
DecoderSpec describe_gemma2(const Config& config);
DecoderSpec describe_gemma3(const Config& config);
DecoderSpec describe_gemma3_text(const Config& config);
DecoderSpec describe_gpt2(const Config& config);
DecoderSpec describe_granite(const Config& config);
DecoderSpec describe_llama(const Config& config);
DecoderSpec describe_mistral(const Config& config);
DecoderSpec describe_mixtral(const Config& config);
DecoderSpec describe_phi3(const Config& config);
DecoderSpec describe_qwen2(const Config& config);
DecoderSpec describe_qwen2_moe(const Config& config);
DecoderSpec describe_qwen3(const Config& config);
DecoderSpec describe_qwen3_moe(const Config& config);
Blueprint describe_t5(const Config& config, const std::string& task);
Blueprint describe_whisper(const Config& config, const std::string& task);

/// For a family with one task.
void require_task(const Config& config, const std::string& asked, std::string_view only);

/// What transformers assumes for a Llama-like family where the config is silent.
struct LlamaDefaults {
  int64_t context = 2048;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_size;
  std::optional<int64_t> heads;
  std::optional<int64_t> vocabulary;
  double epsilon = 1e-6;
  bool tied_head = false;
  /// Nothing if the family reads its own.
  std::optional<RopeRules> rope = RopeRules{};
};

/// A Llama without biases.
DecoderSpec describe_llama_like(const Config& config, const LlamaDefaults& defaults);

/// `attention` for each layer that the key counts.
std::vector<AttentionSpec> repeated_layers(const Config& config, const std::string& key,
                                           const AttentionSpec& attention);

/// Gives `window` to the layers that layer_types calls sliding or, without that key, to those that `slides` picks.
void set_windows(const Config& config, int64_t window, const std::function<bool(int64_t layer)>& slides,
                 DecoderSpec& spec);

/// With the counts of experts filled in.
StackSpec::Mixture describe_mixture(const Config& config, const std::string& count_key);

/// The Activation function for transformers' name under `key`.
std::string activation_function(const Config& config, const std::string& key, const std::string& fallback);

/// transformers reads an absent sliding_window as 4096, and a null one as none.
inline int64_t sliding_window(const Config& config) {
  return config.size("sliding_window", config.mentions("sliding_window") ? 0 : 4096);
}

}  // namespace planish
