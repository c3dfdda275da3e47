#include "convert/gguf/export/settings.h"

#include <cmath>

#include "base/progress.h"
#include "convert/gguf/description.h"

namespace planish {
namespace {

class SettingsWriter {
 public:
  SettingsWriter(const DescribedDecoder& model, const std::string& architecture, const Bundle& source)
      : model_(model),
        source_(source),
        architecture_(architecture),
        is_gemma_(architecture.starts_with("gemma")),
        spec_(model.spec()),
        attention_(spec_.stack.attention),
        layer_(attention_.layers[0]) {}

  GgufSettings write() {
    require_usual_layers();
    add_sizes();
    if (attention_.rope) add_rope(*attention_.rope);
    if (spec_.stack.mixture) add_experts(*spec_.stack.mixture);
    if (is_gemma_) add_gemma();
    add_count("context_length", is_gemma_ ? spec_.context : context_without_windows());
    return std::move(settings_);
  }

 private:
  void add_count(const std::string& key, int64_t count) { settings_.keys.add_count(architecture_ + "." + key, count); }
  void add_float(const std::string& key, double number) { settings_.keys.add_float(architecture_ + "." + key, number); }
  void require(bool is_held, std::string_view what) const {
    if (!is_held) model_.refuse(fmt::format("{}, which GGUF's {} lacks", what, architecture_));
  }

  // An architecture fixes these.
  void require_usual_layers() const {
    const std::string& activation = spec_.stack.feed_forward.activation;
    require(activation == (is_gemma_ || architecture_ == "gpt2" ? "gelu_tanh" : "silu"),
            "the activation " + activation);
    const bool has_free_heads = is_gemma_ || architecture_ == "llama" || architecture_.starts_with("qwen3");
    require(has_free_heads || layer_.heads * attention_.head_size == spec_.width, "a head_dim of its own");
    const bool is_by_width = scales_scores_by_width(architecture_, static_cast<double>(attention_.layers.size()));
    const double scale = 1 / std::sqrt(is_by_width ? spec_.width / layer_.heads : attention_.head_size);
    for (const AttentionSpec& layer : attention_.layers)
      require(std::abs(layer.scale / scale - 1) < 1e-6, "a scale of its own for the scores of attention");
  }

  void add_sizes() {
    add_count("vocab_size", spec_.vocabulary);
    add_count("block_count", std::ssize(attention_.layers));
    add_count("embedding_length", spec_.width);
    add_count("feed_forward_length", spec_.stack.feed_forward.width);
    add_count("attention.head_count", layer_.heads);
    add_count("attention.head_count_kv", layer_.kv_heads);
    add_count("attention.key_length", attention_.head_size);
    add_count("attention.value_length", attention_.head_size);
    const NormSpec& norm = spec_.stack.norm;
    add_float(norm.centres ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", norm.epsilon);
  }

  void add_divisors(const std::string& name, std::vector<float> stated, std::span<const float> wanted) {
    std::ranges::transform(stated, wanted, stated.begin(), std::divides{});
    settings_.rope_divisors[name] = make_constant(make_tensor(DType::f32, {std::ssize(stated)}, stated));
  }

  // A model that came from GGUF may have divisors, of which its config does not tell.
  std::vector<float> frequencies_in_use(const RopeSpec& rope) const {
    const std::list<Node>& nodes = source_.graph.nodes();
    const auto table = std::ranges::find_if(nodes, [](const Node& node) { return node.op.as<RopeTable>(); });
    if (attention_.sliding_rope || table == nodes.end() || !table->inputs[1]->constant) return rope.frequencies;
    const Tensor stored = table->inputs[1]->constant->decoded();
    if (stored.dtype() != DType::f32 || stored.size() != std::ssize(rope.frequencies)) return rope.frequencies;
    return {stored.values<float>().begin(), stored.values<float>().end()};
  }

  void add_rope(const RopeSpec& rope) {
    using Scaling = RopeOrigin::Scaling;
    const RopeOrigin& origin = rope.origin;
    add_float("rope.freq_base", origin.theta);
    add_count("rope.dimension_count", 2 * std::ssize(rope.frequencies));
    require(origin.scaling != Scaling::tuned_yarn, "YaRN with other settings than its factor");
    if (origin.scaling == Scaling::yarn || !rope.long_frequencies.empty())
      add_count("rope.scaling.original_context_length", origin.trained_context);
    if (!rope.long_frequencies.empty()) {
      require(architecture_ == "phi3", "longrope");
      add_float("rope.scaling.attn_factor", rope.scale);
      add_divisors("rope_factors_long.weight", origin.unscaled_frequencies, rope.long_frequencies);
      add_divisors("rope_factors_short.weight", origin.unscaled_frequencies, rope.frequencies);
      return;
    }
    const bool has_keys = origin.scaling == Scaling::linear || origin.scaling == Scaling::yarn;
    if (has_keys) {
      settings_.keys.add_text(architecture_ + ".rope.scaling.type",
                              origin.scaling == Scaling::yarn ? "yarn" : "linear");
      add_float("rope.scaling.factor", origin.factor);
    }
    const std::vector<float>& stated = has_keys ? rope.frequencies : origin.unscaled_frequencies;
    const std::vector<float> used = frequencies_in_use(rope);
    // Another machine's pow() may differ in its last bits.
    if (std::ranges::equal(stated, used, [](float a, float b) { return std::abs(a - b) <= 1e-6F * a; })) return;
    require(architecture_ == "llama", "Llama 3's rope scaling");
    add_divisors("rope_freqs.weight", stated, used);
  }

  void add_experts(const StackSpec::Mixture& mixture) {
    require(mixture.plain_layers.empty(), "layers without experts");
    require(mixture.normalizes == (architecture_ != "qwen2moe"),
            fmt::format("norm_topk_prob = {}", mixture.normalizes));
    add_count("expert_count", mixture.experts);
    add_count("expert_used_count", mixture.chosen);
    if (architecture_ != "llama") add_count("expert_feed_forward_length", mixture.expert.width);
    if (!mixture.shared_expert.empty()) add_count("expert_shared_feed_forward_length", mixture.shared_width);
  }

  int64_t widest_window() const { return std::ranges::max(attention_.layers, {}, &AttentionSpec::window).window; }

  void add_gemma() {
    const bool is_second = architecture_ == "gemma2";
    require(!is_second || (layer_.score_cap > 0 && spec_.logit_cap > 0), "scores or logits without a cap");
    if (is_second) add_float("attn_logit_softcapping", layer_.score_cap);
    if (spec_.logit_cap > 0) add_float("final_logit_softcapping", spec_.logit_cap);
    if (const std::optional<RopeSpec>& rope = attention_.sliding_rope) {
      require(rope->origin.scaling == RopeOrigin::Scaling::none, "rope scaling in its sliding layers");
      add_float("rope.freq_base_swa", rope->origin.theta);
    }
    const std::vector<AttentionSpec>& layers = attention_.layers;
    const int64_t usual_period = is_second ? 2 : 6;
    const auto is_periodic = [&](int64_t period) {
      int64_t count = 0;
      return std::ranges::all_of(layers, [&](const auto& layer) { return !layer.window == (++count % period == 0); });
    };
    require(std::ranges::count(layers, 0, &AttentionSpec::window) > 0, "no layer of full attention");
    add_count("attention.sliding_window", widest_window());
    if (is_periodic(usual_period)) return;
    const int64_t period = std::ranges::find(layers, 0, &AttentionSpec::window) - layers.begin() + 1;
    require(!is_second && is_periodic(period), "that order of sliding and full layers");
    add_count("attention.sliding_window_pattern", period);
  }

  // llama.cpp slides a window only for Gemma. Up to the window's length, that makes no difference.
  int64_t context_without_windows() {
    const int64_t window = widest_window();
    const bool matters = window > 0 && window < spec_.context;
    if (architecture_ == "phi3") {
      add_count("attention.sliding_window", window);
      if (matters) warn(fmt::format("llama.cpp ignores Phi-3's sliding window, so it differs after {} tokens", window));
      return spec_.context;
    }
    if (matters)
      warn(fmt::format("GGUF's {} has no sliding window, so the file gives {}'s window of {} tokens as its context",
                       architecture_, source_.name, window));
    return matters ? window : spec_.context;
  }

  const DescribedDecoder& model_;
  const Bundle& source_;
  const std::string& architecture_;
  bool is_gemma_;
  const DecoderSpec& spec_;
  const StackSpec::AttentionModules& attention_;
  const AttentionSpec& layer_;
  GgufSettings settings_;
};

}  // namespace

GgufSettings gguf_settings(const DescribedDecoder& model, const std::string& architecture, const Bundle& source) {
  return SettingsWriter(model, architecture, source).write();
}

}  // namespace planish
