#include <unordered_map>

#include "base/error.h"
#include "compiler/compile.h"
#include "compiler/schedule.h"
#include "ops/control_flow.h"
#include "ops/numbers.h"

namespace planish {
namespace {

class ReferenceKernel final : public Kernel {
 public:
  explicit ReferenceKernel(const Node& node) : op_(node.op) {
    PLANISH_CHECK(op_.has_reference());
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* input = node.inputs[index];
      if (input && input->constant && !input->type.encoding.is_plain()) expanded_[index] = input->constant->decoded();
    }
  }

  std::string name() const override { return std::string(op_.name()); }

  void run(const KernelCall& call) const override {
    // They work on copies in double or in Wide, and may spread two operands to the size of the result.
    const auto widened = [](const TensorView& view) {
      return view.size() * (is_float(view.dtype) ? sizeof(double) : sizeof(Wide));
    };
    uint64_t bytes = 0;
    for (const TensorView& input : call.inputs) bytes += widened(input);
    for (const TensorView& output : call.outputs) bytes += 3 * widened(output);
    require_memory(bytes);

    std::vector<TensorView> inputs(call.inputs.begin(), call.inputs.end());
    for (const auto& [index, tensor] : expanded_) inputs[index] = TensorView(tensor);
    op_.evaluate(inputs, call.outputs);
  }

 private:
  Op op_;
  std::map<size_t, Tensor> expanded_;
};

std::string label_of(const Node& node) {
  for (const Value* input : node.inputs)
    if (input && input->constant && input->type.rank() > 1) return input->name;
  return node.outputs[0]->name;
}

bool shares_memory(const Node& node) { return is_view(node) || node.op.traits().gives_state; }

class Lowering {
 public:
  /// `device` may be null.
  Lowering(const Graph& graph, Backend& host, DeviceBackend* device, Placement placement)
      : host_(host), device_(device), placement_(std::move(placement)) {
    for (const Node& node : graph.nodes()) {
      if (shares_memory(node)) owner_of_view_.emplace(node.outputs[0], memory_owner(node.inputs[0]));
      for (const Value* input : node.inputs)
        if (input) last_reader_[memory_owner(input)] = &node;
    }
    for (const Output& output : graph.outputs()) last_reader_[memory_owner(output.value)] = nullptr;

    add_inputs(graph.inputs());
    for (const Value* value : graph.constants()) {
      add_slot(value, Slot::Storage::constant, program_.constants.size());
      program_.constants.push_back(value->constant);
      program_.resident_constants.push_back(is_on_device(value) ? device_->resident(value->constant) : nullptr);
    }
    for (const Node& node : graph.nodes()) add_node(node);
    for (const auto& [name, value] : graph.outputs()) {
      if (value->constant && !value->type.encoding.is_plain()) fail("the output '{}' is an encoded constant", name);
      program_.outputs.push_back({name, value->type, slots_.at(value)});
    }
    program_.segments = schedule(program_);
    program_.observer = host_.observer();
    if (device_) program_.device = &device_->device();
  }

  Program take() { return std::move(program_); }

 private:
  bool is_on_device(const Value* value) const { return placement_.device_values.contains(value); }

  const Value* memory_owner(const Value* value) const {
    const auto found = owner_of_view_.find(value);
    return found == owner_of_view_.end() ? value : found->second;
  }

  /// Whether it is new.
  bool add_symbol(const std::string& name) { return program_.symbols.emplace(name, program_.symbols.size()).second; }

  void add_inputs(const Values& inputs) {
    for (size_t input = 0; input < inputs.size(); ++input) {
      for (size_t axis = 0; axis < inputs[input]->shape().size(); ++axis) {
        const std::string* symbol = inputs[input]->shape()[axis].as_symbol();
        if (symbol && add_symbol(*symbol)) program_.symbol_sources.push_back({input, axis});
      }
    }
    for (const Value* input : inputs)
      program_.inputs.push_back(
          {input->name, input->type, add_slot(input, Slot::Storage::input, program_.inputs.size())});
  }

  int add_slot(const Value* value, Slot::Storage storage, size_t index) {
    Slot slot{storage, index, value->constant ? value->constant->codes().dtype() : value->type.dtype};
    slot.is_on_device = is_on_device(value);
    for (const Dim& dim : value->shape()) {
      if (dim.as_symbol() && dim.has_unknown() && add_symbol(*dim.as_symbol()))
        slot.binds.emplace_back(program_.symbols.size() - 1, slot.shape.size());
      slot.is_late |= program_.is_late(dim);
      slot.shape.emplace_back(dim, program_.symbols);
    }
    program_.slots.push_back(std::move(slot));
    return slots_[value] = static_cast<int>(program_.slots.size() - 1);
  }

  // Sizes are symbolic, so only equal ones are known to fit each other. A late buffer grows to fit, so any will do.
  std::vector<size_t>& spares_for(const Dim& bytes, bool on_device) {
    return program_.is_late(bytes) ? spare_late_buffers_[on_device] : spare_buffers_[on_device][bytes.terms()];
  }

  size_t take_buffer(const Value* value) {
    const Dim bytes = product(value->shape()) * static_cast<int64_t>(size_of(value->type.dtype));
    std::vector<size_t>& spare = spares_for(bytes, is_on_device(value));
    if (spare.empty()) {
      program_.buffers.push_back(bytes);
      program_.is_device_buffer.push_back(is_on_device(value));
      return program_.buffers.size() - 1;
    }
    const size_t buffer = spare.back();
    spare.pop_back();
    return buffer;
  }

  void give_back(const Value* owner) {
    const Slot& slot = program_.slots[slots_.at(owner)];
    if (slot.storage == Slot::Storage::buffer)
      spares_for(program_.buffers[slot.index], slot.is_on_device).push_back(slot.index);
    last_reader_[owner] = nullptr;
  }

  int add_slot_of_result(const Node& node, const Value* result) {
    if (!shares_memory(node)) return add_slot(result, Slot::Storage::buffer, take_buffer(result));
    const Slot& source = program_.slots[slots_.at(node.inputs[0])];
    const int slot = add_slot(result, source.storage, source.index);
    program_.slots[slot].is_view = true;
    return slot;
  }

  void add_view(const Node& node, Launch launch) {
    launch.outputs = {add_slot_of_result(node, node.outputs[0])};
    launch.op = node.op;
    launch.is_repeatable = is_repeatable(node, launch);
    if (node.inputs.size() > 1 || program_.slots.back().is_late) program_.launches.push_back(std::move(launch));
  }

  bool is_repeatable(const Node& node, const Launch& launch) const {
    if (!device_) return false;
    // A view of fixed shape may lie in a late buffer, which moves as it grows.
    const auto is_late = [&](int index) {
      if (index == Launch::kAbsent) return false;
      const Slot& slot = program_.slots[index];
      return slot.is_late || (slot.storage == Slot::Storage::buffer && program_.is_late(program_.buffers[slot.index]));
    };
    const auto is_settled = [&](const std::optional<Dim>& number) { return number && !program_.is_late(*number); };
    const auto is_foreseen = [&](const Value* value) {
      if (!value || value->constant || is_on_device(value)) return true;
      return !value->type.integers.empty() && std::ranges::all_of(value->type.integers, is_settled);
    };
    return std::ranges::none_of(launch.inputs, is_late) && std::ranges::none_of(launch.outputs, is_late) &&
           std::ranges::all_of(std::span(node.inputs).subspan(is_view(node)), is_foreseen);
  }

  void pick_kernel(const Node& node, Launch& launch) {
    launch.is_product = node.op.traits().is_product;
    if (const Transfer* transfer = node.op.as<Transfer>()) {
      launch.kernel = transfer->make_kernel();
      launch.is_transfer = true;
      launch.stream = transfer->way == Transfer::kPin ? Stream::host : Stream::transfer;
    } else if (placement_.device_nodes.contains(&node)) {
      launch.kernel = device_->make_kernel(node);
      launch.stream = stream_of_lane(node.lane);
    } else {
      launch.is_fallback = !host_.supports(node);
      launch.kernel = launch.is_fallback ? std::make_unique<ReferenceKernel>(node) : host_.make_kernel(node);
    }
  }

  // Bodies run on the host, which would otherwise wait for the device in every iteration.
  void add_computation(const Node& node, Launch launch) {
    for (const Subgraph& body : bodies_of(node.op)) launch.bodies.push_back(compile(body->clone(), host_));
    if (launch.bodies.empty()) pick_kernel(node, launch);
    launch.is_left_to_host = placement_.left_to_host.contains(&node);
    const size_t symbols_before = program_.symbols.size();
    for (const Value* output : node.outputs) launch.outputs.push_back(add_slot_of_result(node, output));
    if (const int state = node.op.traits().state; state >= 0) launch.state = launch.inputs[state];
    if (!launch.kernel || launch.is_fallback || launch.kernel->needs_shapes_checked() ||
        program_.symbols.size() > symbols_before)
      launch.op = node.op;
    launch.is_repeatable = launch.kernel && launch.kernel->can_be_recorded() && is_repeatable(node, launch);
    program_.launches.push_back(std::move(launch));
  }

  void add_node(const Node& node) {
    Launch launch{.label = label_of(node)};
    for (const Value* input : node.inputs) launch.inputs.push_back(input ? slots_.at(input) : Launch::kAbsent);
    if (is_view(node))
      add_view(node, std::move(launch));
    else
      add_computation(node, std::move(launch));

    for (const Value* input : node.inputs)
      if (input && last_reader_.at(memory_owner(input)) == &node) give_back(memory_owner(input));
    for (const Value* output : node.outputs)
      if (!shares_memory(node) && !last_reader_.contains(output)) give_back(output);
    check_interrupt();
  }

  Backend& host_;
  DeviceBackend* device_;
  Placement placement_;
  Program program_;
  std::unordered_map<const Value*, int> slots_;
  std::unordered_map<const Value*, const Value*> owner_of_view_;
  std::unordered_map<const Value*, const Node*> last_reader_;  // null once there is nothing to give back
  // On the host, and on the device.
  std::array<std::map<Dim::Terms, std::vector<size_t>>, 2> spare_buffers_;
  std::array<std::vector<size_t>, 2> spare_late_buffers_;
};

}  // namespace

Program lower(Graph graph, Backend& backend, const Residence& residence) {
  auto* device = dynamic_cast<DeviceBackend*>(&backend);
  if (!device) return Lowering(graph, backend, nullptr, {}).take();
  Placement placement = partition(graph, *device, residence);
  // Such a host has taken its nodes on purpose, and reports them itself.
  if (device->host().observer()) placement.left_to_host.clear();
  device->announce(placement.left_to_host);
  return Lowering(graph, device->host(), device, std::move(placement)).take();
}

}  // namespace planish
