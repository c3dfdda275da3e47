#pragma once

#include "operations/definition.h"
#include "operations/thread_context.h"
#include "runtime/executor.h"

namespace planish::ops {

/// An operation, compiled for one thread and for inputs of certain types, shapes and places.
class Plan {
 public:
  /// `workspace` may be null; see workspace().
  Plan(const Definition& definition, const std::vector<Array>& inputs, std::shared_ptr<Workspace> workspace);

  /// Whether it was made for this thread and such inputs.
  bool suits(const std::vector<Array>& inputs) const;
  /// Calls the functions of its views again.
  bool has_same_views() const;
  /// For another plan of the same operation, if this one has a workspace on the caller's streams that suits it.
  std::shared_ptr<Workspace> workspace() const;
  std::vector<Array> run(const std::vector<Array>& inputs, const GpuOptions& options);

 private:
  struct Port {
    DType dtype;
    Index shape;
    /// For an input, where it lies. For an output, the input that it is, or -1.
    int source;
  };

  void compile_graph(const Definition& definition, Trace& trace, const Operands& results);
  void check_updated(const std::vector<Array>& inputs) const;
  Tensor make_output(const Port& port, const GpuOptions& options) const;

  std::shared_ptr<ThreadContext> context_;  // before the executor, which refers to it
  int gpu_ = Array::kHost;
  std::vector<std::string> input_names_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<Trace::View> views_;
  std::map<int, std::string> updated_;
  std::shared_ptr<Workspace> workspace_;
  std::optional<Executor> executor_;
  std::vector<TensorView> operands_;
  std::vector<void*> results_;
};

}  // namespace planish::ops
