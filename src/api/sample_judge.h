#pragma once

#include "api/engine.h"
#include "calib/dataset.h"
#include "eval/sample_scorer.h"

namespace planish {

/// What `argument` says or, if it is empty, what the models hold. Throws if they disagree.
std::optional<Preprocess> preprocess_for(const std::string& argument, std::span<Engine* const> models);

/// Runs samples through models that are no language models, and scores them.
class SampleJudge {
 public:
  /// `reference` may be null. Throws unless all have the same inputs, and the reference's outputs.
  SampleJudge(std::span<Engine* const> models, Engine* reference, int64_t named_classes);

  /// The example follows the inputs of the first model.
  void add(const Example& example);
  /// In the order of the models, and then the reference's own.
  std::vector<Scores> scores() const;
  /// Why labels were given and not scored, or empty.
  std::string label_fault() const;

 private:
  struct Entrant {
    Engine* engine;
    /// For each of its inputs, the first model's; for each output that is scored, its own.
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
    SampleScorer scorer;
  };
  static std::vector<Tensor> run(const Entrant& entrant, const Example& example);
  /// The cosine of the embeddings of the example's two texts. `outputs` are those for the first.
  static double similarity(const Entrant& entrant, const Example& example, const std::vector<Tensor>& outputs,
                           const Engine& first);
  static bool mixes_rows(Engine& engine, const std::array<Example, 2>& rows);

  int64_t count_ = 0;
  Example first_example_;
  std::vector<Entrant> entrants_;
  bool has_reference_;
};

}  // namespace planish
