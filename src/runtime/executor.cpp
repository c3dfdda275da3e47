#include "runtime/executor.h"

#include "base/error.h"
#include "compiler/compile.h"
#include "ops/shaping.h"
#include "runtime/control_flow.h"
#include "runtime/profile.h"

namespace planish {
namespace {

[[noreturn]] void fail_input(const Program::Port& port, const TensorView& given) {
  fail("the input '{}' is {}{} but the model takes {}.", port.name, name_of(given.dtype), shape_text(given.shape),
       port.type.text());
}

int64_t moves_of(Workspace& workspace) { return workspace.values(false).moves() + workspace.values(true).moves(); }

}  // namespace

Executor::Executor(std::shared_ptr<const Program> program, ThreadPool& threads, std::shared_ptr<Workspace> workspace)
    : program_(std::move(program)),
      threads_(threads),
      workspace_(workspace ? std::move(workspace) : std::make_shared<Workspace>(program_->device)),
      sizes_(program_->symbols.size()),
      buffer_offsets_(program_->buffers.size()),
      views_of_(program_->slots.size()),
      inferred_(program_->launches.size()) {
  for (const bool on_device : program_->is_device_buffer) late_values_.push_back(workspace_->make_arena(on_device));
  for (const Dim& bytes : program_->buffers) {
    buffer_bytes_.emplace_back(bytes, program_->symbols);
    is_late_buffer_.push_back(program_->is_late(bytes));
  }
  for (const Launch& launch : program_->launches) {
    bodies_.emplace_back();
    for (const auto& body : launch.bodies) bodies_.back().emplace_back(body, threads);
  }
  std::vector<size_t> owners(program_->buffers.size());
  for (const Slot& slot : program_->slots) {
    if (slot.storage == Slot::Storage::buffer) {
      if (!slot.is_view) owners[slot.index] = views_.size();
      views_of_[owners[slot.index]].push_back(static_cast<int>(views_.size()));
    }
    if (slot.storage == Slot::Storage::input) input_slots_.push_back(static_cast<int>(views_.size()));
    const Constant constant = slot.storage == Slot::Storage::constant ? program_->constants[slot.index] : nullptr;
    void* data = constant && !constant->encoding().is_packed() ? constant->codes().data() : nullptr;
    if (constant && slot.is_on_device) data = const_cast<std::byte*>(program_->resident_constants[slot.index].get());
    views_.emplace_back(data, slot.dtype, shapes_.emplace_back(slot.shape.size()));
  }
  for (const Program::Port& output : program_->outputs) output_slots_.push_back(output.slot);
}

bool Executor::read_sizes(Views inputs) {
  PLANISH_CHECK(inputs.size() == program_->inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Program::Port& port = program_->inputs[index];
    if (inputs[index].dtype != port.type.dtype || inputs[index].shape.size() != port.type.rank())
      fail_input(port, inputs[index]);
  }
  bool changed = false;
  for (size_t symbol = 0; symbol < program_->symbol_sources.size(); ++symbol) {
    const auto [input, axis] = program_->symbol_sources[symbol];
    changed |= std::exchange(sizes_[symbol], inputs[input].shape[axis]) != inputs[input].shape[axis];
  }
  return changed;
}

void Executor::bind() {
  for (size_t index = 0; index < views_.size(); ++index) {
    if (program_->slots[index].is_late) continue;
    std::ranges::transform(program_->slots[index].shape, shapes_[index].begin(),
                           [&](const BoundDim& dim) { return dim.evaluate(sizes_); });
    element_count(shapes_[index]);  // refuses impossible shapes
  }
  std::array<int64_t, 2> totals{};
  for (size_t buffer = 0; buffer < buffer_bytes_.size(); ++buffer) {
    if (is_late_buffer_[buffer]) continue;
    const bool side = program_->is_device_buffer[buffer];
    buffer_offsets_[buffer] = totals[side];
    totals[side] += round_up(buffer_bytes_[buffer].evaluate(sizes_), workspace_->values(side).alignment());
    if (totals[side] > kMaxElements) fail("the inputs are too large for this model");
  }
  const std::array memory{workspace_->values(false).reserve(totals[0]),
                          queue() ? workspace_->values(true).reserve(totals[1]) : nullptr};
  for (size_t index = 0; index < views_.size(); ++index)
    if (const Slot& slot = program_->slots[index]; slot.storage == Slot::Storage::buffer)
      views_[index].data = memory[slot.is_on_device] + buffer_offsets_[slot.index];
}

void Executor::take_inputs(Views inputs) {
  check_interrupt();
  if (read_sizes(inputs) || bound_at_ != moves_of(*workspace_)) {
    bound_at_ = -1;  // stays so if binding throws
    bind();
    bound_at_ = moves_of(*workspace_);
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Program::Port& port = program_->inputs[index];
    if (!std::ranges::equal(inputs[index].shape, shapes_[port.slot])) fail_input(port, inputs[index]);
  }
  for (const int slot : input_slots_) views_[slot].data = inputs[program_->slots[slot].index].data;
}

Views Executor::gather(const std::vector<int>& slots, std::vector<TensorView>& into) const {
  into.clear();
  for (const int slot : slots) into.push_back(slot == Launch::kAbsent ? TensorView() : views_[slot]);
  return into;
}

std::vector<std::vector<int64_t>> Executor::infer_shapes(const Launch& launch) const {
  Types types(launch.inputs.size());
  std::vector<const TensorType*> operands(types.size());
  for (size_t index = 0; index < types.size(); ++index) {
    if (launch.inputs[index] == Launch::kAbsent) continue;
    const Slot& slot = program_->slots[launch.inputs[index]];
    TensorView view = views_[launch.inputs[index]];
    if (slot.is_on_device) view.data = nullptr;
    const bool is_constant = slot.storage == Slot::Storage::constant && !slot.is_view;
    types[index] = is_constant ? type_of(*program_->constants[slot.index]) : type_of(view);
    if (slot.storage != Slot::Storage::constant && !launch.op->traits().shape_reads_elements)
      types[index].elements = nullptr;
    operands[index] = &types[index];
  }
  std::vector<std::vector<int64_t>> shapes;
  for (const TensorType& result : launch.op->infer(operands)) shapes.push_back(fixed_shape(result.shape).value());
  return shapes;
}

void Executor::describe_operands(const Launch& launch, std::vector<int64_t>& facts) const {
  facts.clear();
  for (const int slot : launch.inputs) {
    if (slot == Launch::kAbsent) continue;
    const TensorView& view = views_[slot];
    facts.insert(facts.end(), view.shape.begin(), view.shape.end());
    if (program_->slots[slot].is_on_device || !TensorType::may_list_integers(view.dtype, std::ssize(view.shape)) ||
        view.size() > TensorType::kMaxIntegers)
      continue;
    facts.resize(facts.size() + view.size());
    convert_elements(view.data, view.dtype, facts.data() + facts.size() - view.size(), DType::i64, view.size());
  }
}

const std::vector<std::vector<int64_t>>& Executor::result_shapes(size_t index) {
  const Launch& launch = program_->launches[index];
  Inferred& last = inferred_[index];
  describe_operands(launch, facts_);
  if (last.shapes.empty() || last.facts != facts_ || launch.op->traits().shape_reads_elements) {
    last.shapes = infer_shapes(launch);
    last.facts = facts_;
  }
  return last.shapes;
}

void Executor::place_late(int index, bool owns_memory) {
  const Slot& slot = program_->slots[index];
  std::ranges::transform(slot.shape, shapes_[index].begin(), [&](const BoundDim& dim) { return dim.evaluate(sizes_); });
  element_count(shapes_[index]);
  if (!owns_memory || !is_late_buffer_[slot.index]) return;
  std::byte* memory = late_values_[slot.index].reserve(views_[index].bytes());
  for (const int sharer : views_of_[index]) views_[sharer].data = memory;
}

void Executor::settle(const Launch& launch, int index, std::span<const int64_t> shape) {
  const Slot& slot = program_->slots[index];
  PLANISH_CHECK(shape.size() == slot.shape.size());
  for (const auto& [symbol, axis] : slot.binds) sizes_[symbol] = shape[axis];
  if (slot.is_late) place_late(index, !launch.op->traits().is_view || launch.kernel);
  if (!std::ranges::equal(shape, shapes_[index]))
    fail("its result is {} where {} was planned", shape_text(shape), shape_text(shapes_[index]));
}

void Executor::run_launch(size_t index) {
  const Launch& launch = program_->launches[index];
  if (!launch.bodies.empty()) {
    for (Executor& body : bodies_[index]) body.profile_into(profile_);
    const Views operands = gather(launch.inputs, operands_);
    if (program_->observer) program_->observer->will_read(operands);
    const std::vector<Tensor> results = run_control_flow(*launch.op, bodies_[index], operands);
    for (size_t result = 0; result < results.size(); ++result) {
      const Tensor& tensor = results[result];
      settle(launch, launch.outputs[result], tensor.shape());
      convert_elements(tensor.data(), tensor.dtype(), views_[launch.outputs[result]].data, tensor.dtype(),
                       tensor.size());
    }
    return;
  }

  // A Reshape's shape is in symbols, which its rule cannot compare with numbers.
  if (launch.op && !(launch.op->as<Reshape>() && program_->slots[launch.outputs[0]].binds.empty())) {
    for (size_t result = 0; const auto& shape : result_shapes(index)) settle(launch, launch.outputs[result++], shape);
  } else {
    for (const int slot : launch.outputs)
      if (program_->slots[slot].is_late) place_late(slot, launch.kernel != nullptr);
  }
  if (!launch.kernel) return;
  const KernelCall call{gather(launch.inputs, operands_), gather(launch.outputs, results_),
                        workspace_->scratch(launch.stream), threads_, queue()};
  const auto is_empty = [](const TensorView& output) { return output.size() == 0; };
  if (std::ranges::all_of(call.outputs, is_empty) && !launch.kernel->runs_when_empty()) return;
  const double start = profile_ ? profile_->now() : 0;
  launch.kernel->run(call);
  if (program_->observer) program_->observer->has_run(launch, call);
  if (!profile_) return;
  if (queue()) queue()->finish();
  const double seconds = profile_->now() - start;
  profile_->add(launch, start, seconds, launch.kernel->work(call));
}

void Executor::run_launches(const Segment& segment) {
  for (size_t index = segment.first; index < segment.end; ++index) {
    check_interrupt();
    try {
      run_launch(index);
    } catch (const Error& error) {
      const Launch& launch = program_->launches[index];
      if (launch.kernel && launch.kernel->words_its_errors()) throw;
      fail("{}{} cannot run on these inputs: {}", launch.name(), launch.label.empty() ? "" : " (" + launch.label + ")",
           error.what());
    }
  }
}

void Executor::run_segment(size_t index) {
  const Segment& segment = program_->segments[index];
  const int lane = lane_of(segment.stream);
  for (const auto& [waiter, earlier] : segment.waits) queue()->wait(waiter, earlier);
  if (lane > 0) queue()->use_lane(lane);
  const bool is_watched = profile_ || program_->observer;
  if (lane >= 0 && segment.is_repeatable && !is_watched && segment.end - segment.first >= Recordings::kFewestLaunches) {
    situation_.assign(sizes_.begin(), sizes_.begin() + std::ssize(program_->symbol_sources));
    situation_.insert(situation_.end(), {static_cast<int64_t>(index), workspace_->values(true).moves(),
                                         workspace_->scratch(segment.stream).moves()});
    for (const int slot : input_slots_)
      if (program_->slots[slot].is_on_device) situation_.push_back(reinterpret_cast<intptr_t>(views_[slot].data));
    for (void* lent : lent_buffers_) situation_.push_back(reinterpret_cast<intptr_t>(lent));
    recordings_.run(*queue(), situation_, [&] { run_launches(segment); });
  } else {
    run_launches(segment);
  }
  if (lane > 0) queue()->use_lane(0);
  if (segment.is_awaited) queue()->signal(segment.stream, index);
}

void Executor::run_segments() {
  try {
    for (size_t index = 0; index < program_->segments.size(); ++index) run_segment(index);
  } catch (...) {
    if (!queue()) throw;
    queue()->use_lane(0);
    queue()->finish();  // what the device met came first, and may be the cause
    throw;
  }
  if (queue()) queue()->finish();
  if (program_->observer) program_->observer->will_read(gather(output_slots_, results_));
}

Views Executor::run(Views inputs) {
  if (!lent_buffers_.empty()) bound_at_ = -1;
  lent_buffers_.clear();
  take_inputs(inputs);
  run_segments();
  return gather(output_slots_, results_);
}

// A result's memory stands in for its buffer, whose earlier values are all of the same size.
void Executor::run_into(Views inputs, std::span<void* const> results) {
  take_inputs(inputs);
  lent_buffers_.resize(program_->buffers.size());
  for (size_t index = 0; index < results.size(); ++index)
    if (const Slot& slot = program_->slots[output_slots_[index]]; slot.storage == Slot::Storage::buffer)
      lent_buffers_[slot.index] = results[index];
  for (size_t index = 0; const Slot& slot : program_->slots) {
    if (slot.storage == Slot::Storage::buffer && lent_buffers_[slot.index])
      views_[index].data = lent_buffers_[slot.index];
    ++index;
  }
  run_segments();
  for (size_t index = 0; index < results.size(); ++index)
    if (const TensorView& made = views_[output_slots_[index]]; made.data != results[index])
      copy(results[index], made.data, made.bytes());
}

Tensor Executor::zeros_for(size_t input, std::vector<int64_t> shape) const {
  const Program::Port& port = program_->inputs[input];
  if (!program_->is_on_device(port)) return {port.type.dtype, std::move(shape)};
  const size_t bytes = element_count(shape) * size_of(port.type.dtype);
  const std::shared_ptr<std::byte> memory = queue()->allocate(bytes, Queue::Memory::device);
  queue()->clear(memory.get(), bytes);
  queue()->finish();
  return {port.type.dtype, std::move(shape), memory.get(), memory};
}

void Executor::copy(void* to, const void* from, size_t bytes) const {
  if (!queue()) return convert_elements(from, DType::u8, to, DType::u8, static_cast<int64_t>(bytes));
  queue()->copy(Stream::transfer, to, from, bytes);
  queue()->finish();
}

std::vector<Tensor> run_once(Graph graph, const std::vector<Tensor>& inputs, Backend& backend, ThreadPool& threads) {
  return run_once(compile(std::move(graph), backend), inputs, threads);
}

std::vector<Tensor> run_once(std::shared_ptr<const Program> program, const std::vector<Tensor>& inputs,
                             ThreadPool& threads) {
  return Executor(std::move(program), threads).run_and_keep(views_of(inputs));
}

}  // namespace planish
