#pragma once

#include <array>

#include "compiler/program.h"
#include "runtime/recordings.h"
#include "runtime/runner.h"

namespace planish {

/// Runs a Program. Once its arenas have grown to fit, a run allocates nothing, unless a launch has new shapes to check.
class Executor final : public Runner {
 public:
  Executor(std::shared_ptr<const Program> program, ThreadPool& threads);

  const Program& program() const { return *program_; }
  /// Inputs and results are on the side that the Program says.
  Views run(Views inputs) override;
  /// Null without a device.
  Queue* queue() const { return queue_.get(); }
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
  void check_inputs(Views inputs) const;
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
  std::unique_ptr<Queue> queue_;  // before all that holds its memory
  Profile* profile_ = nullptr;
  bool is_bound_ = false;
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
  std::vector<Arena> late_values_;  // for each buffer
  // On the host, and on the device.
  std::array<Arena, 2> values_;
  std::array<Arena, 2> scratch_;
  Recordings recordings_;
  std::vector<int64_t> situation_;
};

std::vector<Tensor> run_once(std::shared_ptr<const Program> program, const std::vector<Tensor>& inputs,
                             ThreadPool& threads);
/// Compiles the graph and runs it once.
std::vector<Tensor> run_once(Graph graph, const std::vector<Tensor>& inputs, Backend& backend, ThreadPool& threads);

}  // namespace planish
