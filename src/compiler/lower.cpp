#include <unordered_map>

#include "base/error.h"
#include "compiler/compile.h"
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

// A reshaped encoded constant has to be decoded, so it is no view.
bool is_view(const Node& node) {
  return node.op.traits().is_view && (!node.inputs[0]->constant || node.inputs[0]->type.encoding.is_plain());
}

std::string label_of(const Node& node) {
  for (const Value* input : node.inputs)
    if (input && input->constant && input->type.rank() > 1) return input->name;
  return node.outputs[0]->name;
}

class Lowering {
 public:
  Lowering(const Graph& graph, Backend& backend) : backend_(backend) {
    for (const Node& node : graph.nodes()) {
      if (is_view(node)) owner_of_view_.emplace(node.outputs[0], memory_owner(node.inputs[0]));
      for (const Value* input : node.inputs)
        if (input) last_reader_[memory_owner(input)] = &node;
    }
    for (const Output& output : graph.outputs()) last_reader_[memory_owner(output.value)] = nullptr;

    add_inputs(graph.inputs());
    for (const Value* value : graph.constants()) {
      add_slot(value, Slot::Storage::constant, program_.constants.size());
      program_.constants.push_back(value->constant);
    }
    for (const Node& node : graph.nodes()) add_node(node);
    for (const auto& [name, value] : graph.outputs()) {
      if (value->constant && !value->type.encoding.is_plain()) fail("the output '{}' is an encoded constant", name);
      program_.outputs.push_back({name, value->type, slots_.at(value)});
    }
  }

  Program take() { return std::move(program_); }

 private:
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
  std::vector<size_t>& spares_for(const Dim& bytes) {
    return program_.is_late(bytes) ? spare_late_buffers_ : spare_buffers_[bytes.terms()];
  }

  size_t take_buffer(const TensorType& type) {
    const Dim bytes = product(type.shape) * static_cast<int64_t>(size_of(type.dtype));
    std::vector<size_t>& spare = spares_for(bytes);
    if (spare.empty()) {
      program_.buffers.push_back(bytes);
      return program_.buffers.size() - 1;
    }
    const size_t buffer = spare.back();
    spare.pop_back();
    return buffer;
  }

  void give_back(const Value* owner) {
    const Slot& slot = program_.slots[slots_.at(owner)];
    if (slot.storage == Slot::Storage::buffer) spares_for(program_.buffers[slot.index]).push_back(slot.index);
    last_reader_[owner] = nullptr;
  }

  void add_view(const Node& node, Launch launch) {
    const Slot& source = program_.slots[slots_.at(node.inputs[0])];
    launch.outputs = {add_slot(node.outputs[0], source.storage, source.index)};
    program_.slots.back().is_view = true;
    launch.op = node.op;
    if (node.inputs.size() > 1 || program_.slots.back().is_late) program_.launches.push_back(std::move(launch));
  }

  void add_computation(const Node& node, Launch launch) {
    for (const Subgraph& body : bodies_of(node.op)) launch.bodies.push_back(compile(body->clone(), backend_));
    if (launch.bodies.empty()) {
      launch.is_fallback = !backend_.supports(node);
      launch.kernel = launch.is_fallback ? std::make_unique<ReferenceKernel>(node) : backend_.make_kernel(node);
    }
    const size_t symbols_before = program_.symbols.size();
    for (const Value* output : node.outputs)
      launch.outputs.push_back(add_slot(output, Slot::Storage::buffer, take_buffer(output->type)));
    if (!launch.kernel || launch.is_fallback || launch.kernel->needs_shapes_checked() ||
        program_.symbols.size() > symbols_before)
      launch.op = node.op;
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
      if (!is_view(node) && !last_reader_.contains(output)) give_back(output);
    check_interrupt();
  }

  Backend& backend_;
  Program program_;
  std::unordered_map<const Value*, int> slots_;
  std::unordered_map<const Value*, const Value*> owner_of_view_;
  std::unordered_map<const Value*, const Node*> last_reader_;  // null once there is nothing to give back
  std::map<Dim::Terms, std::vector<size_t>> spare_buffers_;
  std::vector<size_t> spare_late_buffers_;
};

}  // namespace

Program lower(const Graph& graph, Backend& backend) { return Lowering(graph, backend).take(); }

}  // namespace planish
