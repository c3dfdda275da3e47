#pragma once

#include <functional>

#include "models/checkpoint.h"
#include "ops/builder.h"

namespace planish {

struct NormSpec {
  bool centres = false;  ///< LayerNorm with a bias, rather than RmsNorm.
  float epsilon = 0;
  float gain_offset = 0;  ///< Added to the stored gain.
};

inline Term named(Term term, std::string name) {
  term.value->name = std::move(name);
  return term;
}

/// Turns a checkpoint's modules into nodes. Every family takes its weights through this.
class Modules {
 public:
  /// What the first axis of a Linear's stored weight counts.
  enum class Stored : uint8_t { by_output, by_input };
  struct Part {
    std::string suffix;
    int64_t outputs;
  };

  Modules(Graph& graph, Checkpoint& checkpoint) : graph_(graph), checkpoint_(checkpoint) {}

  Graph& graph() { return graph_; }
  Checkpoint& checkpoint() { return checkpoint_; }
  Term input(const std::string& name, const TensorType& type);
  void output(const std::string& name, Term value) { graph_.add_output(name, named(value, name).value); }

  /// Only constants with names count as parameters.
  Term constant(const StoredWeight& weight);
  Term parameter(const std::string& name, const std::vector<int64_t>& shape);
  /// What `change` makes of a small parameter in f32, which it must leave as it is.
  Term derived(const std::string& name, const std::vector<int64_t>& shape,
               const std::function<Tensor(const Tensor&)>& change);
  /// As in transformers, a tied table may be stored under either name, and two that differ are not tied.
  std::pair<Term, Term> embedding_and_head(const std::string& embedding_name, const std::string& head_name,
                                           const std::vector<int64_t>& shape, bool tied);

  Term norm(Term x, const std::string& module, const NormSpec& spec);
  /// One stored module as a Linear for each part, so that each can have an encoding of its own.
  Terms split_linear(Term x, const std::string& module, const std::vector<Part>& parts, bool has_bias,
                     Stored stored = Stored::by_output);
  Term linear(Term x, const std::string& module, int64_t outputs, bool has_bias, Stored stored = Stored::by_output) {
    return split_linear(x, module, {{"", outputs}}, has_bias, stored)[0];
  }

 private:
  /// Modules that treat one input alike share the nodes, so that their products can be fused.
  Term prepared(Term x, const LinearInput& steps);

  Graph& graph_;
  Checkpoint& checkpoint_;
  std::multimap<const Value*, std::pair<LinearInput, Term>> prepared_;
};

}  // namespace planish
