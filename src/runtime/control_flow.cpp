#include "runtime/control_flow.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory.h"
#include "ops/control_flow.h"

namespace planish {
namespace {

int64_t only_integer(const TensorView& tensor) {
  if (tensor.size() != 1) fail("a condition or a count must be one number, not {}", shape_text(tensor.shape));
  int64_t value = 0;
  convert_elements(tensor.data, tensor.dtype, &value, DType::i64, 1);
  return value;
}

std::vector<Tensor> copies_of(Views views) {
  std::vector<Tensor> copies;
  for (const TensorView& view : views) copies.push_back(view.copy());
  return copies;
}

// One result of every iteration, along a new first axis or along its own.
class IterationStack {
 public:
  bool joins = false;

  void push(const TensorView& slice) {
    const auto shape = slice.shape.subspan(joins);
    if (count_ == 0) shape_.assign(shape.begin(), shape.end());
    count_ += joins ? slice.shape[0] : 1;
    if (!std::ranges::equal(shape, shape_))
      fail("its iterations give results of shapes {} and {}", shape_text(shape_), shape_text(slice.shape));
    make_room(used_ + slice.bytes());
    std::copy_n(slice.as<std::byte>(), slice.bytes(), bytes_.get() + used_);
    used_ += slice.bytes();
  }

  /// `shape_if_empty` is that of a slice.
  Tensor take(DType dtype, const std::vector<int64_t>& shape_if_empty) {
    if (count_ == 0) shape_.assign(shape_if_empty.begin() + joins, shape_if_empty.end());
    shape_.insert(shape_.begin(), count_);
    return TensorView(bytes_.get(), dtype, shape_).copy();
  }

 private:
  void make_room(size_t needed) {
    if (needed <= capacity_) return;
    capacity_ = std::max(needed, 2 * capacity_);
    std::shared_ptr<std::byte> larger = allocate(capacity_);
    std::copy_n(bytes_.get(), used_, larger.get());
    bytes_ = std::move(larger);
  }

  int64_t count_ = 0;
  std::vector<int64_t> shape_;
  std::shared_ptr<std::byte> bytes_;  // from allocate(), so that it counts against the memory limit
  size_t used_ = 0;
  size_t capacity_ = 0;
};

std::vector<Tensor> run_loop(const Loop& loop, Executor& body, Views operands) {
  const bool has_condition = operands[Loop::kCondition].data != nullptr;
  const int64_t count = operands[Loop::kCount].data ? only_integer(operands[Loop::kCount]) : INT64_MAX;
  uint8_t goes_on = !has_condition || only_integer(operands[Loop::kCondition]);
  int64_t iteration = 0;
  std::vector<TensorView> inputs(operands.begin(), operands.end());
  inputs[Loop::kCount] = {&iteration, DType::i64, {}};
  inputs[Loop::kCondition] = {&goes_on, DType::boolean, {}};

  std::vector<Tensor> carried = copies_of(operands.subspan(Loop::kFirstCarried, loop.carried));
  const std::vector<Program::Port>& ports = body.program().outputs;
  std::vector<IterationStack> stacks(ports.size() - 1 - loop.carried);
  for (IterationStack& stack : std::span(stacks).last(loop.joined)) stack.joins = true;
  for (; iteration < count && goes_on; ++iteration) {
    check_interrupt();
    for (size_t index = 0; index < carried.size(); ++index)
      inputs[Loop::kFirstCarried + index] = TensorView(carried[index]);
    const Views results = body.run(inputs);
    for (size_t index = 0; index < stacks.size(); ++index) stacks[index].push(results[1 + loop.carried + index]);
    const bool wants_more = !has_condition || only_integer(results[0]);
    carried = copies_of(results.subspan(1, loop.carried));
    goes_on = wants_more;
  }

  // Without an iteration, the operands give what sizes they can, and the rest count as 0.
  std::vector<int64_t> sizes(body.program().symbols.size());
  if (iteration == 0)
    for (size_t symbol = 0; const auto& [input, axis] : body.program().symbol_sources)
      sizes[symbol++] = inputs[input].shape[axis];
  for (size_t index = 0; index < stacks.size(); ++index) {
    const Program::Port& port = ports[1 + loop.carried + index];
    std::vector<int64_t> planned;
    for (const BoundDim& dim : body.program().slots[port.slot].shape) planned.push_back(dim.evaluate(sizes));
    carried.push_back(stacks[index].take(port.type.dtype, planned));
  }
  return carried;
}

}  // namespace

std::vector<Tensor> run_control_flow(const Op& op, std::span<Executor> bodies, Views operands) {
  if (const Loop* loop = op.as<Loop>()) return run_loop(*loop, bodies[0], operands);
  const size_t split = 1 + bodies[0].program().inputs.size();
  return copies_of(only_integer(operands[0]) ? bodies[0].run(operands.first(split).subspan(1))
                                             : bodies[1].run(operands.subspan(split)));
}

}  // namespace planish
