#include "runtime/executor.h"

#include "base/error.h"
#include "base/progress.h"
#include "compiler/compile.h"

namespace planish {
namespace {

[[noreturn]] void fail_input(const Program::Port& port, const TensorView& given) {
  fail("the input '{}' is {}{} but the model takes {}.", port.name, name_of(given.dtype), shape_text(given.shape),
       port.type.text());
}

}  // namespace

void Profile::add(const Launch& launch, double seconds) {
  const std::string name = launch.kernel->name();
  Entry& entry = entries_.try_emplace({name, launch.is_fallback}, Entry{name, launch.is_fallback}).first->second;
  ++entry.calls;
  entry.seconds += seconds;
}

std::vector<Profile::Entry> Profile::entries() const {
  std::vector<Entry> sorted;
  sorted.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) sorted.push_back(entry);
  std::ranges::sort(sorted, std::greater{}, &Entry::seconds);
  return sorted;
}

Executor::Executor(std::shared_ptr<const Program> program, ThreadPool& threads)
    : program_(std::move(program)),
      threads_(threads),
      sizes_(program_->symbols.size()),
      buffer_offsets_(program_->buffers.size()) {
  for (const Dim& bytes : program_->buffers) buffer_bytes_.emplace_back(bytes, program_->symbols);
  for (const Slot& slot : program_->slots) {
    if (slot.storage == Slot::Storage::input) input_slots_.push_back(static_cast<int>(views_.size()));
    const Constant constant = slot.storage == Slot::Storage::constant ? program_->constants[slot.index] : nullptr;
    void* data = constant && !constant->encoding().is_integer() ? constant->codes().data() : nullptr;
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
  for (size_t symbol = 0; symbol < sizes_.size(); ++symbol) {
    const auto [input, axis] = program_->symbol_sources[symbol];
    changed |= std::exchange(sizes_[symbol], inputs[input].shape[axis]) != inputs[input].shape[axis];
  }
  return changed;
}

void Executor::bind() {
  for (size_t index = 0; index < views_.size(); ++index) {
    std::ranges::transform(program_->slots[index].shape, shapes_[index].begin(),
                           [&](const BoundDim& dim) { return dim.evaluate(sizes_); });
    element_count(shapes_[index]);  // refuses impossible shapes
  }
  int64_t total = 0;
  for (size_t buffer = 0; buffer < buffer_bytes_.size(); ++buffer) {
    buffer_offsets_[buffer] = total;
    total += round_up(buffer_bytes_[buffer].evaluate(sizes_), 64);
    if (total > kMaxElements) fail("the inputs are too large for this model");
  }
  std::byte* memory = values_.reserve(total);
  for (size_t index = 0; index < views_.size(); ++index)
    if (const Slot& slot = program_->slots[index]; slot.storage == Slot::Storage::buffer)
      views_[index].data = memory + buffer_offsets_[slot.index];
}

void Executor::check_inputs(Views inputs) const {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Program::Port& port = program_->inputs[index];
    if (!std::ranges::equal(inputs[index].shape, shapes_[port.slot])) fail_input(port, inputs[index]);
  }
}

Views Executor::gather(const std::vector<int>& slots, std::vector<TensorView>& into) const {
  into.clear();
  for (const int slot : slots) into.push_back(slot == Launch::kAbsent ? TensorView() : views_[slot]);
  return into;
}

Views Executor::run(Views inputs) {
  if (read_sizes(inputs) || !is_bound_) {
    is_bound_ = false;  // stays so if binding throws
    bind();
    is_bound_ = true;
  }
  check_inputs(inputs);
  for (const int slot : input_slots_) views_[slot].data = inputs[program_->slots[slot].index].data;

  for (const Launch& launch : program_->launches) {
    check_interrupt();
    const KernelCall call{gather(launch.inputs, operands_), gather(launch.outputs, results_), scratch_, threads_};
    if (std::ranges::all_of(call.outputs, [](const TensorView& output) { return output.size() == 0; })) continue;
    if (profile_) {
      const Stopwatch watch;
      launch.kernel->run(call);
      profile_->add(launch, watch.seconds());
    } else {
      launch.kernel->run(call);
    }
  }
  return gather(output_slots_, results_);
}

std::vector<Tensor> run_once(Graph graph, const std::vector<Tensor>& inputs, Backend& backend, ThreadPool& threads) {
  Executor executor(compile(std::move(graph), backend), threads);
  std::vector<Tensor> results;
  for (const TensorView& result : executor.run(std::vector<TensorView>(inputs.begin(), inputs.end())))
    results.push_back(result.copy());
  return results;
}

}  // namespace planish
