#include "operations/plan.h"

#include "backends/cuda/open_gpu.h"
#include "compiler/compile.h"

namespace planish::ops {
namespace {

constexpr size_t kMostAxes = 8;

// Kernels on a GPU load up to 16 bytes at once.
bool is_aligned_for_gpu(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()) % 16 == 0; }

bool overlap(const Array& a, const Array& b) {
  const auto start = [](const Array& array) { return reinterpret_cast<uintptr_t>(array.tensor.data()); };
  const auto end = [&](const Array& array) { return start(array) + TensorView(array.tensor).bytes(); };
  return a.gpu == b.gpu && std::max(start(a), start(b)) < std::min(end(a), end(b));
}

}  // namespace

Plan::Plan(const Definition& definition, const std::vector<Array>& inputs, std::shared_ptr<Workspace> workspace)
    : context_(ThreadContext::current()), input_names_(definition.inputs), workspace_(std::move(workspace)) {
  Trace trace;
  Operands operands;
  for (const auto& [tensor, gpu, is_read_only] : inputs) {
    const std::string& name = definition.inputs[operands.size()];
    if (tensor.shape().size() > kMostAxes || is_narrow(tensor.dtype()))
      fail<UsageError>("{}: the input '{}' is {}{}, but may have 8 axes at most, and no type narrower than f16 or i8.",
                       definition.name, name, name_of(tensor.dtype()), shape_text(tensor.shape()));
    if (gpu != Array::kHost) gpu_ = cuda::open_gpu(gpu).facts().card;
    operands.emplace_back(Term{&trace.graph, trace.graph.add_input(name, type_with(tensor.dtype(), tensor.shape()))});
    operands.back().storage()->input = static_cast<int>(inputs_.size());
    inputs_.push_back({tensor.dtype(), tensor.shape(), gpu});
  }
  const Operands results = Call::apply(definition, trace, operands, definition.name);
  views_ = std::move(trace.views);
  updated_ = std::move(trace.updated);
  check_updated(inputs);
  compile_graph(definition, trace, results);
}

void Plan::compile_graph(const Definition& definition, Trace& trace, const Operands& results) {
  for (const Operand& result : results) {
    outputs_.push_back({result.dtype(), result.shape(), result.storage()->input});
    if (outputs_.back().source < 0) trace.graph.add_output("result", result.stored().value);
  }
  std::vector<size_t> on_gpu;
  for (size_t index = 0; index < inputs_.size(); ++index)
    if (inputs_[index].source != Array::kHost) on_gpu.push_back(index);
  trace.graph.remove_unused();
  const auto program = compile(std::move(trace.graph), context_->backend(!on_gpu.empty()), {.device_inputs = on_gpu});
  if (!workspace_ || on_gpu.empty()) workspace_ = context_->workspace(!on_gpu.empty(), definition.streams);
  executor_.emplace(program, context_->threads(), workspace_);
}

bool Plan::suits(const std::vector<Array>& inputs) const {
  const auto fits = [](const Port& port, const Array& array) {
    return port.dtype == array.tensor.dtype() && port.source == array.gpu && port.shape == array.tensor.shape();
  };
  return context_ == ThreadContext::current() && std::ranges::equal(inputs_, inputs, fits);
}

bool Plan::has_same_views() const {
  return std::ranges::all_of(views_,
                             [](const Trace::View& view) { return (*view.function)(view.source) == view.shape; });
}

std::shared_ptr<Workspace> Plan::workspace() const {
  return gpu_ != Array::kHost && context_ == ThreadContext::current() ? workspace_ : nullptr;
}

void Plan::check_updated(const std::vector<Array>& inputs) const {
  for (const auto& [index, label] : updated_) {
    const Array& array = inputs[index];
    if (array.is_read_only) fail<UsageError>("{} is updated in place, so it must be contiguous and writable.", label);
    if (array.gpu != gpu_ || (gpu_ != Array::kHost && !is_aligned_for_gpu(array.tensor)))
      fail<UsageError>("{} is updated in place, so it must lie on the GPU too, at a multiple of 16 bytes.", label);
    // The compiler orders reads and writes by name, and cannot know that two names are one memory.
    for (size_t other = 0; other < inputs.size(); ++other)
      if (&inputs[other] != &array && overlap(array, inputs[other]))
        fail<UsageError>("{} is updated in place, but shares memory with '{}'. Give one of them a copy.", label,
                         input_names_[other]);
  }
}

Tensor Plan::make_output(const Port& port, const GpuOptions& options) const {
  if (gpu_ != Array::kHost && options.allocate) return options.allocate(port.dtype, port.shape);
  const size_t bytes = element_count(port.shape) * size_of(port.dtype);
  const std::shared_ptr<std::byte> memory =
      gpu_ == Array::kHost ? allocate_uncleared(bytes) : cuda::open_gpu().allocate(bytes);
  return {port.dtype, port.shape, memory.get(), memory};
}

std::vector<Array> Plan::run(const std::vector<Array>& inputs, const GpuOptions& options) {
  check_updated(inputs);
  std::vector<Array> outputs;
  outputs.reserve(outputs_.size());
  results_.clear();
  for (const Port& port : outputs_) {
    if (port.source >= 0) {
      outputs.push_back({inputs[port.source].tensor.reshaped(port.shape), inputs[port.source].gpu});
    } else {
      outputs.push_back({make_output(port, options), gpu_});
      results_.push_back(outputs.back().tensor.data());
    }
  }
  // Also for the outputs, whose memory that stream may have used last.
  if (gpu_ != Array::kHost) cuda::open_gpu().wait_for(options.stream);

  std::vector<std::shared_ptr<std::byte>> realigned;
  operands_.clear();
  for (const Array& input : inputs) {
    TensorView& view = operands_.emplace_back(input.tensor);
    if (input.gpu == Array::kHost || is_aligned_for_gpu(input.tensor)) continue;
    view.data = realigned.emplace_back(cuda::open_gpu().allocate(view.bytes())).get();
    executor_->copy(view.data, input.tensor.data(), view.bytes());
  }
  executor_->run_into(operands_, results_);
  return outputs;
}

}  // namespace planish::ops
