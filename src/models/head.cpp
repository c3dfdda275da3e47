#include "models/head.h"

#include <fmt/ranges.h>

#include <random>

#include "base/error.h"
#include "base/progress.h"
#include "ops/layers.h"

namespace planish {
namespace {

std::vector<std::string> numbered_labels(int64_t count) {
  std::vector<std::string> labels(count);
  for (int64_t id = 0; id < count; ++id) labels[id] = fmt::format("LABEL_{}", id);
  return labels;
}

std::vector<std::string> labels_of_config(const Config& config) {
  constexpr int64_t kMaxLabels = 10'000'000;
  const bool is_timm = config.has("pretrained_cfg");
  const char* key = is_timm ? "num_classes" : "num_labels";
  const Config names = config.section("id2label");
  std::vector<std::string> labels = is_timm ? config.texts("label_names") : std::vector<std::string>{};
  while (names.has(std::to_string(labels.size()))) labels.push_back(names.text(std::to_string(labels.size())));
  const int64_t count = config.size(key, labels.empty() ? 2 : std::ssize(labels));
  if (count > kMaxLabels) config.refuse(key, fmt::format("the limit is {}", kMaxLabels));
  return count == std::ssize(labels) ? labels : numbered_labels(count);
}

// As transformers' pipelines choose.
std::string scoring_of_config(const Config& config, size_t labels) {
  const std::string problem = config.text("problem_type", "");
  if (problem == "regression") return "none";
  return problem == "multi_label_classification" || labels == 1 ? "sigmoid" : "softmax";
}

}  // namespace

bool asks_for_features(const std::string& task) {
  return task == kFeatureExtraction || task == kImageFeatures || task == "sentence-similarity";
}

std::string task_of_class(const Config& config) {
  if (config.has("pretrained_cfg")) return config.size("num_classes", 0, 0) > 0 ? kImageClassification : "";
  const std::vector<std::string> classes = config.texts("architectures");
  for (const auto& [suffix, task] : {std::pair{"ForSequenceClassification", kTextClassification},
                                     {"ForTokenClassification", kTokenClassification},
                                     {"ForQuestionAnswering", kQuestionAnswering},
                                     {"ForMaskedLM", kFillMask},
                                     {"ForImageClassification", kImageClassification}})
    if (!classes.empty() && classes[0].ends_with(suffix)) return task;
  return {};
}

HeadFacts describe_head(const Config& config, const std::string& task) {
  HeadFacts head{.task = task};
  if (task != kTextClassification && task != kTokenClassification && task != kImageClassification) return head;
  const std::string own = task_of_class(config);
  const bool is_for_task = own == task || (!config.has("architectures") && !config.has("pretrained_cfg"));
  head.labels = is_for_task ? labels_of_config(config) : numbered_labels(2);
  head.scoring = is_for_task ? scoring_of_config(config, head.labels.size()) : "softmax";
  return head;
}

HeadFacts choose_head(const Config& config, const std::string& task, const std::vector<std::string>& offered) {
  std::string chosen = task.empty() ? task_of_class(config) : task;
  if (chosen.empty() || asks_for_features(chosen)) chosen = offered[0];
  if (!std::ranges::count(offered, chosen))
    fail<UsageError>("planish cannot run this kind of model for the task '{}'. Give --task one of: {}.", chosen,
                     fmt::join(offered, ", "));
  return describe_head(config, chosen);
}

Term HeadLayers::untrained(const std::string& name, const Tensor& values) {
  return modules_.constant({std::string(kUntrainedPrefix) + name, make_constant(values)});
}

Term HeadLayers::linear(Term x, const std::string& module, int64_t outputs) {
  if (!is_untrained(module + ".weight")) return modules_.linear(x, module, outputs, true);
  constexpr double kReach = 0.035;  // for transformers' deviation of 0.02
  const Tensor weight(DType::f32, {outputs, x.width()});
  std::mt19937 random(module.size());
  for (float& number : weight.values<float>())
    number = static_cast<float>(kReach * (2 * static_cast<double>(random()) / std::mt19937::max() - 1));
  return named(x.apply(Linear{}, untrained(module + ".weight", weight)), module);
}

Term HeadLayers::norm(Term x, const std::string& module, const NormSpec& spec) {
  if (!is_untrained(module + ".weight")) return modules_.norm(x, module, spec);
  const Tensor ones = make_tensor(DType::f32, {x.width()}, std::vector<float>(x.width(), 1));
  return named(x.apply(LayerNorm{spec.epsilon}, untrained(module + ".weight", ones)), module);
}

Term HeadLayers::bias(const std::string& name, int64_t size) {
  return is_untrained(name) ? untrained(name, Tensor(DType::f32, {size})) : modules_.parameter(name, {size});
}

void check_task(const HeadFacts& head, const std::string& task, const std::string& model) {
  if (task.empty() || task == head.task || (asks_for_features(task) && asks_for_features(head.task))) return;
  if (head.task.empty()) return warn(fmt::format("{} has no heads to choose from, so --task does nothing", model));
  fail<UsageError>("{} has only the head for {}. Leave out --task.", model, head.task);
}

void warn_if_untrained(const Graph& graph, const std::string& model) {
  std::vector<std::string> names;
  for (const Value* value : graph.constants())
    if (value->name.starts_with(kUntrainedPrefix)) names.push_back(value->name.substr(kUntrainedPrefix.size()));
  if (!names.empty())
    warn(fmt::format(
        "the head of {} is untrained, so its results mean nothing: the checkpoint has no {} for this task. Use a "
        "checkpoint that was fine-tuned for it",
        model, fmt::join(names, ", ")));
}

}  // namespace planish
