#pragma once

#include "compiler/program.h"
#include "runtime/recordings.h"
#include "runtime/runner.h"
#include "runtime/workspace.h"

namespace planish {

/// Runs a Program. Once its arenas have grown to fit, a run allocates nothing, unless a launch has new shapes to check.
class Executor final : public Runner {
 public:
  /// In a shared `workspace`, results last only until any of its executors runs.
  Executor(std::shared_ptr<const Program> program, ThreadPool& threads, std::shared_ptr<Workspace> workspace = nullptr);

  const Program& program() const { return *program_; }
  /// Inputs and results are on the side that the Program says.
  Views run(Views inputs) override;
  /// Puts each result in the caller's memory, on the same side. Their shapes must not depend on data.
  void run_into(Views inputs, std::span<void* const> results);
  /// Null without a device.
  Queue* queue() const { return workspace_->queue(); }
  /// Zeros, on the side where the Program takes that input. They must not outlast the executor.
  Tensor zeros_for(size_t input, std::vector<int64_t> shape) const;
  /// Copies between any two sides, and waits.
  void copy(void* to, const void* from, size_t bytes) const;
  void profile_into(Profile* profile) override { profile_ = profile; }

 private:
  /// What a launch's shape rule was last shown, and what it answered.
  struct Inferred {
    std::vector<int64_t> facts;
    std::vector<std::vector<int64_t>> shapes;
  };

  bool read_sizes(Views inputs);
  void bind();
  void take_inputs(Views inputs);
  void run_segments();
  void run_segment(size_t index);
  void run_launches(const Segment& segment);
  void run_launch(size_t index);
  std::vector<std::vector<int64_t>> infer_shapes(const Launch& launch) const;
  /// Lists all that a shape rule sees, unless it reads elements: shapes, and short lists of integers.
  void describe_operands(const Launch& launch, std::vector<int64_t>& facts) const;
  const std::vector<std::vector<int64_t>>& result_shapes(size_t index);
  void settle(const Launch& launch, int slot, std::span<const int64_t> shape);
  void place_late(int slot, bool owns_memory);
  Views gather(const std::vector<int>& slots, std::vector<TensorView>& into) const;

  std::shared_ptr<const Program> program_;
  ThreadPool& threads_;
  std::shared_ptr<Workspace> workspace_;  // before all that holds its memory
  Profile* profile_ = nullptr;
  /// How often the workspace's values had moved when the slots were placed. Negative if they must be placed anew.
  int64_t bound_at_ = -1;
  std::vector<int64_t> sizes_;
  std::vector<BoundDim> buffer_bytes_;
  std::vector<int64_t> buffer_offsets_;
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<TensorView> views_;
  std::vector<int> input_slots_;  // with their views
  std::vector<int> output_slots_;
  std::vector<TensorView> operands_;
  std::vector<TensorView> results_;
  std::vector<bool> is_late_buffer_;
  std::vector<std::vector<int>> views_of_;     // for each slot
  std::vector<std::vector<Executor>> bodies_;  // for each launch
  std::vector<Inferred> inferred_;             // for each launch
  std::vector<int64_t> facts_;
  std::vector<Arena> late_values_;   // for each buffer
  std::vector<void*> lent_buffers_;  // for each buffer, once run_into() has been called
  Recordings recordings_;
  std::vector<int64_t> situation_;
};

std::vector<Tensor> run_once(std::shared_ptr<const Program> program, const std::vector<Tensor>& inputs,
                             ThreadPool& threads);
/// Compiles the graph and runs it once.
std::vector<Tensor> run_once(Graph graph, const std::vector<Tensor>& inputs, Backend& backend, ThreadPool& threads);

}  // namespace planish
