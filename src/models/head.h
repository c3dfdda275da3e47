#pragma once

#include "models/config.h"
#include "models/modules.h"

namespace planish {

// Tasks have the names of transformers' pipelines.
inline constexpr const char* kFeatureExtraction = "feature-extraction";
inline constexpr const char* kTextClassification = "text-classification";
inline constexpr const char* kTokenClassification = "token-classification";
inline constexpr const char* kQuestionAnswering = "question-answering";
inline constexpr const char* kFillMask = "fill-mask";
inline constexpr const char* kImageClassification = "image-classification";
inline constexpr const char* kImageFeatures = "image-feature-extraction";

/// What the outputs of a model that generates no text mean, and which texts it takes.
struct HeadFacts {
  /// Empty if that is unknown.
  std::string task;
  std::vector<std::string> labels;
  /// What turns a classifier's logits into scores: softmax, sigmoid or none.
  std::string scoring;
  /// The most tokens that the model can take, and those that its authors cut texts to. Each is 0 if unknown.
  int64_t positions = 0;
  int64_t longest_input = 0;
  /// sentence-transformers' default prompt, and whether it lowers the case.
  std::string text_prefix;
  bool lowers_text = false;

  bool takes_images() const { return task == kImageClassification || task == kImageFeatures; }
};

/// Whether the task asks for the model without a head.
bool asks_for_features(const std::string& task);

/// The task of the class that the config names, going by the end of its name. Empty for a class of another kind.
std::string task_of_class(const Config& config);

/// With the labels and the scoring of the config, if it was written for that task.
HeadFacts describe_head(const Config& config, const std::string& task);

/// The head for `task` or, if that is empty, the checkpoint's own. The first of `offered` is the one without a head.
HeadFacts choose_head(const Config& config, const std::string& task, const std::vector<std::string>& offered);

/// Starts the name of a weight that was made up.
inline constexpr std::string_view kUntrainedPrefix = "untrained.";

/// The layers of a head. One that the checkpoint was not trained with gets random weights, the same every time.
class HeadLayers {
 public:
  /// Unless `may_be_untrained`, an absent layer is an error.
  HeadLayers(Modules& modules, bool may_be_untrained) : modules_(modules), may_be_untrained_(may_be_untrained) {}

  Term linear(Term x, const std::string& module, int64_t outputs);
  Term norm(Term x, const std::string& module, const NormSpec& spec);
  /// 0 if it is absent.
  Term bias(const std::string& name, int64_t size);

 private:
  bool is_untrained(const std::string& name) { return may_be_untrained_ && !modules_.checkpoint().has(name); }
  Term untrained(const std::string& name, const Tensor& values);

  Modules& modules_;
  bool may_be_untrained_;
};

/// [batch, width] of [batch, length, width].
inline Term first_token(Term states) { return states.take(1, states.integer(0)); }

/// For a model whose head is settled: throws if it is not the one for `task`, which may be empty.
void check_task(const HeadFacts& head, const std::string& task, const std::string& model);
void warn_if_untrained(const Graph& graph, const std::string& model);

}  // namespace planish
