#include "models/sentence_modules.h"

#include "base/error.h"
#include "base/strings.h"
#include "ops/layers.h"

namespace planish {
namespace {

/// From the tokens' states or the embedding so far, and the attention mask.
using SentenceStep = std::function<Term(Term x, Term mask)>;

// In the order in which older configs' modes are joined.
constexpr std::array<std::pair<const char*, const char*>, 6> kPoolingModes{{
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"},
}};

Term pooled_tokens(const std::string& mode, Term states, Term mask) {
  const Term kept = mask.cast(DType::f32).unsqueeze({-1});
  const auto over_tokens = [](const char* function, Term x) { return x.reduce(function, {1}).squeeze({1}); };
  if (mode == "max")
    return over_tokens("Max", kept.cast(DType::boolean).choose(states, states.scalar(range_of(DType::f32).first)));
  Term weights = kept;
  if (mode == "weightedmean" || mode == "cls" || mode == "lasttoken") {
    // Each token's number, from 1, wherever the padding is.
    weights = kept.apply(Accumulate{.reverse = mode == "lasttoken"}, kept.integer(1)) * kept;
    if (mode != "weightedmean") weights = (weights < 1.5).cast(DType::f32) * kept;
  }
  const Term total = over_tokens("Add", weights).call("Max", states.scalar(1e-9));
  return over_tokens("Add", states * weights) / (mode == "mean_sqrt_len_tokens" ? total.call("Sqrt") : total);
}

SentenceStep pooling_step(const Config& settings) {
  std::vector<std::string> modes = settings.texts("pooling_mode");
  for (const std::string& mode : modes)
    if (modes.size() > kPoolingModes.size() ||
        std::ranges::none_of(kPoolingModes, [&](const auto& known) { return mode == known.first; }))
      settings.refuse("pooling_mode", "planish does not know that pooling. See docs/tasks.md");
  for (const auto& [mode, key] : kPoolingModes)
    if (!settings.has("pooling_mode") && settings.flag(key, false)) modes.emplace_back(mode);
  if (modes.empty()) modes.emplace_back("mean");
  return [modes](Term states, Term mask) {
    Terms parts;
    for (const std::string& mode : modes) parts.push_back(pooled_tokens(mode, states, mask));
    return parts.size() == 1 ? parts[0] : concat(parts, 1);
  };
}

void require_sentence_input(const Config& settings) {
  for (const char* key : {"module_input_name", "module_output_name"})
    if (settings.text(key, "sentence_embedding") != "sentence_embedding")
      settings.refuse(key, "planish applies this step to the sentence_embedding only");
}

SentenceStep dense_step(const Config& settings, const std::string& folder, const CheckpointFiles& files) {
  require_sentence_input(settings);
  if (settings.flag("use_residual", false)) settings.refuse("use_residual", "planish does not support that");
  const std::string path = settings.text("activation_function", "torch.nn.Tanh");
  const std::string function = path.starts_with("torch.") ? path.substr(path.rfind('.') + 1) : "";
  if (!std::ranges::count(std::array{"Identity", "Tanh", "Sigmoid", "ReLU", "GELU", "SiLU"}, function))
    settings.refuse("activation_function", "planish supports torch's Identity, Tanh, Sigmoid, ReLU, GELU and SiLU");
  return [=, outputs = settings.size("out_features"), has_bias = settings.flag("bias", true)](Term x, Term /*mask*/) {
    Checkpoint checkpoint = files.weights(folder);
    const Term y = Modules(*x.graph, checkpoint).linear(x, "linear", outputs, has_bias);
    checkpoint.finish();
    for (Value* value : y.value->producer->inputs)
      if (value && value->constant) value->name = folder + "." + value->name;
    named(y, folder + ".linear");
    if (function == "Identity") return y;
    return function == "Tanh" || function == "Sigmoid" ? y.call(function) : y.apply(Activation{lower_case(function)});
  };
}

Term at_unit_length(Term x, Term /*mask*/) {
  return x / (x * x).reduce("Add", {1}).call("Sqrt").call("Max", x.scalar(1e-12));
}

void read_text_settings(const CheckpointFiles& files, const Config& pooling, HeadFacts& head) {
  if (const std::optional<Path> path = files.find("sentence_bert_config.json")) {
    const Config settings = Config::read(*path);
    head.longest_input = settings.size("max_seq_length", 0);
    head.lowers_text = settings.flag("do_lower_case", false);
    if (!settings.section("processing_kwargs").empty())
      settings.refuse("processing_kwargs", "planish does not support further settings of the tokenizer");
  }
  if (const std::optional<Path> path = files.find("config_sentence_transformers.json")) {
    const Config settings = Config::read(*path);
    if (settings.has("default_prompt_name"))
      head.text_prefix = settings.section("prompts").text(settings.text("default_prompt_name"));
    if (settings.has("truncate_dim"))
      settings.refuse("truncate_dim", "planish gives whole embeddings. Remove that key");
  }
  if (!head.text_prefix.empty() && !pooling.flag("include_prompt", true))
    pooling.refuse("include_prompt", "planish always pools over the default prompt too");
}

}  // namespace

std::optional<Blueprint> describe_sentence_model(const Config& config, const CheckpointFiles& files) {
  constexpr size_t kMaxModules = 64;
  const std::optional<Path> list = files.find("modules.json");
  const std::vector<Config> modules = list ? Config::read_list(*list, kMaxModules) : std::vector<Config>{};
  if (modules.size() < 2) return std::nullopt;
  Blueprint blueprint = describe_model(config, kFeatureExtraction);
  std::vector<SentenceStep> steps;
  for (size_t index = 0; index < modules.size(); ++index) {
    const Config& module = modules[index];
    const std::string type = module.text("type");
    const std::string kind = type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    const std::string folder = module.text("path", "");
    if (index == 0 ? !folder.empty() : !is_contained_name(folder))
      module.refuse("path", "the encoder must be in the model's folder itself, and each other step in a sub-folder");
    const auto settings = [&] {
      const std::optional<Path> path = files.find(folder + "/config.json");
      if (!path) module.refuse("path", "there is no config.json in that folder. Fetch the whole model");
      return Config::read(*path);
    };
    if (index == 1 && kind == "Pooling") {
      steps.push_back(pooling_step(settings()));
      read_text_settings(files, settings(), blueprint.head);
    } else if (index > 1 && kind == "Dense") {
      steps.push_back(dense_step(settings(), folder, files));
    } else if (index > 1 && kind == "Normalize") {
      if (files.find(folder + "/config.json")) require_sentence_input(settings());
      steps.emplace_back(at_unit_length);
    } else if (index == 0 ? kind != "Transformer" : index == 1 || kind != "Dropout") {
      module.refuse("type", "planish runs a Transformer, a Pooling, and then any of Dense, Normalize and Dropout");
    }
  }
  blueprint.build = [build = blueprint.build, steps](Checkpoint& checkpoint) {
    Graph graph = build(checkpoint);
    const Term mask{&graph, *std::ranges::find(graph.inputs(), "attention_mask", &Value::name)};
    Term x{&graph, graph.outputs()[0].value};
    for (const SentenceStep& step : steps) x = step(x, mask);
    Modules(graph, checkpoint).output("sentence_embedding", x);
    return graph;
  };
  return blueprint;
}

void read_cross_encoder_scoring(const Config& config, const std::optional<Path>& settings, HeadFacts& head) {
  const auto take = [&head](const Config& place, const std::string& key) {
    if (!place.has(key)) return false;
    const std::string function = place.text(key);
    if (!function.ends_with(".Identity") && !function.ends_with(".Sigmoid"))
      place.refuse(key, "planish supports torch's Identity and Sigmoid");
    head.scoring = function.ends_with(".Identity") ? "none" : "sigmoid";
    return true;
  };
  // sentence-transformers prefers its own file to config.json, where it once kept the same setting.
  if (settings && take(Config::read(*settings), "activation_fn")) return;
  if (take(config.section("sentence_transformers"), "activation_fn")) return;
  take(config, "sbert_ce_default_activation_function");
}

}  // namespace planish
