#include "ir/graph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "ir/folding.h"

namespace planish {
namespace {

Types infer_checked(const Op& op, const Values& inputs) {
  std::vector<const TensorType*> types;
  types.reserve(inputs.size());
  for (const Value* input : inputs) types.push_back(input ? &input->type : nullptr);
  try {
    const OpTraits& traits = op.traits();
    if (inputs.size() > traits.required + traits.optional && !traits.variadic) fail("there are too many operands");
    for (int index = 0; index < traits.required; ++index)
      if (!inputs[index]) fail("operand {} is missing", index + 1);
    Types results = op.infer(types);
    for (const TensorType& result : results)
      if (result.rank() > TensorType::kMaxRank) fail("the result has more than {} axes", TensorType::kMaxRank);
    return results;
  } catch (const Error& error) {
    std::string operands;
    for (const Value* input : inputs)
      if (input)
        operands +=
            (operands.empty() ? "" : ", ") + (input->name.empty() ? "" : input->name + ": ") + input->type.text();
    fail("{}({}): {}", op.name(), operands, error.what());
  }
}

// Passes go forwards or backwards, so the user is near one end of what may be a long list.
void forget_use(Value* value, const Node& user) {
  if (!value) return;
  auto front = value->users.begin();
  auto back = value->users.end() - 1;
  for (; *front != &user && *back != &user; ++front) --back;
  value->users.erase(*back == &user ? back : front);
}

bool interchangeable(const Value& a, const Value& b) { return a.type.dtype == b.type.dtype && a.shape() == b.shape(); }

// The other may have found out, or named anew, what the first leaves unknown.
bool can_stand_for(const Value& old_value, const Value& other) {
  const auto fits = [](const Dim& before, const Dim& after) { return before == after || before.has_unknown(); };
  return old_value.type.dtype == other.type.dtype && std::ranges::equal(old_value.shape(), other.shape(), fits);
}

// Each inference makes new unknowns.
bool fits_inferred(const TensorType& inferred, const Value* value) {
  const auto fits = [](const Dim& found, const Dim& stored) { return found == stored || stored.has_unknown(); };
  return inferred.dtype == value->type.dtype && inferred.encoding == value->type.encoding &&
         std::ranges::equal(inferred.shape, value->shape(), fits);
}

}  // namespace

Value* Graph::add_input(std::string name, TensorType type) {
  type.integers.clear();
  type.elements = nullptr;
  return inputs_.emplace_back(&values_.emplace_back(Value{std::move(name), std::move(type)}));
}

Value* Graph::add_constant(std::string name, Constant constant) {
  TensorType type = type_of(*constant);
  return &values_.emplace_back(Value{std::move(name), std::move(type), std::move(constant)});
}

Values Graph::add_node(const Op& op, Values inputs) {
  inputs.resize(std::max<size_t>(inputs.size(), op.traits().required + op.traits().optional));
  Types types = infer_checked(op, inputs);
  if (folds_) {
    constexpr int64_t kMaxElementsWhileBuilding = 1024;
    Values constants = fold(*this, op, inputs, types, kMaxElementsWhileBuilding);
    if (!constants.empty()) return constants;
  }
  const auto position =
      nodes_.insert(insert_before_ ? insert_before_->position : nodes_.end(), {op, std::move(inputs)});
  Node& node = *position;
  node.position = position;
  node.lane = insert_before_ ? insert_before_->lane : 0;
  for (Value* input : node.inputs)
    if (input) input->users.push_back(&node);
  for (TensorType& type : types) node.outputs.push_back(&values_.emplace_back(Value{"", std::move(type), {}, &node}));
  return node.outputs;
}

void Graph::add_output(std::string name, Value* value) {
  value->output_places.push_back(outputs_.size());
  outputs_.push_back({std::move(name), value});
}

Values Graph::constants() const {
  Values found;
  std::unordered_set<const Value*> seen;
  const auto consider = [&](Value* value) {
    if (value && value->constant && seen.insert(value).second) found.push_back(value);
  };
  for (const Node& node : nodes_) std::ranges::for_each(node.inputs, consider);
  for (const Output& output : outputs_) consider(output.value);
  return found;
}

void Graph::set_operand(Node& node, size_t index, Value* value) {
  PLANISH_CHECK(interchangeable(*node.inputs[index], *value));
  forget_use(node.inputs[index], node);
  node.inputs[index] = value;
  value->users.push_back(&node);
}

void Graph::set_output(size_t index, Value* value) {
  PLANISH_CHECK(interchangeable(*outputs_[index].value, *value));
  std::erase(std::exchange(outputs_[index].value, value)->output_places, index);
  value->output_places.push_back(index);
}

void Graph::replace(Value* old_value, Value* new_value) {
  PLANISH_CHECK(old_value != new_value && can_stand_for(*old_value, *new_value));
  for (Node* user : old_value->users) {
    std::ranges::replace(user->inputs, old_value, new_value);
    new_value->users.push_back(user);
  }
  old_value->users.clear();
  for (const size_t place : std::exchange(old_value->output_places, {})) {
    outputs_[place].value = new_value;
    new_value->output_places.push_back(place);
  }
  if (new_value->name.empty()) std::swap(new_value->name, old_value->name);
}

bool Graph::infer_again(Node& node) {
  Types types = infer_checked(node.op, node.inputs);
  bool changed = false;
  for (size_t index = 0; index < types.size(); ++index) {
    TensorType& type = node.outputs[index]->type;
    changed |= type != types[index] || type.integers != types[index].integers;
    type = std::move(types[index]);
  }
  return changed;
}

void Graph::remove_input(size_t index) {
  PLANISH_CHECK(inputs_[index]->users.empty() && !is_output(inputs_[index]));
  inputs_.erase(inputs_.begin() + static_cast<ptrdiff_t>(index));
}

bool Graph::is_needed(const Node& node) const {
  return node.op.traits().has_effect() || std::ranges::any_of(node.outputs, [&](const Value* value) {
           return !value->users.empty() || is_output(value);
         });
}

void Graph::erase(Node& node) {
  for (Value* input : node.inputs) forget_use(input, node);
  for (Value* output : node.outputs) output->producer = nullptr;
  nodes_.erase(node.position);
}

void Graph::remove_if_unused(Node& node) {
  // Values outlive their nodes, so a node that is reached twice is seen to be gone.
  for (Values pending{node.outputs.at(0)}; !pending.empty();) {
    Node* candidate = pending.back() ? pending.back()->producer : nullptr;
    pending.pop_back();
    if (!candidate || is_needed(*candidate)) continue;
    pending.insert(pending.end(), candidate->inputs.begin(), candidate->inputs.end());
    erase(*candidate);
  }
}

void Graph::remove_unused() {
  for (auto after = nodes_.end(); after != nodes_.begin();) {
    Node& node = *std::prev(after);
    if (is_needed(node))
      --after;
    else
      erase(node);
  }
  const std::unordered_set<const Value*> inputs(inputs_.begin(), inputs_.end());
  values_.remove_if([&](const Value& value) {
    return !value.producer && value.users.empty() && !is_output(&value) && !inputs.contains(&value);
  });
}

Graph Graph::slice(const Values& further_inputs, const std::vector<Output>& outputs) const {
  Graph copy;
  std::unordered_map<const Value*, Value*> copies{{nullptr, nullptr}};
  for (const Values* inputs : {&inputs_, &further_inputs})
    for (const Value* input : *inputs) copies[input] = copy.add_input(input->name, input->type);

  std::unordered_set<const Node*> needed;
  Values pending;
  for (const Output& output : outputs) pending.push_back(output.value);
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (copies.contains(value)) continue;
    if (value->constant)
      copies[value] = copy.add_constant(value->name, value->constant);
    else if (needed.insert(value->producer).second)
      pending.insert(pending.end(), value->producer->inputs.begin(), value->producer->inputs.end());
  }

  for (const Node& node : nodes_) {
    if (!needed.contains(&node)) continue;
    Values operands;
    for (const Value* input : node.inputs) operands.push_back(copies.at(input));
    const Values results = copy.add_node(node.op, std::move(operands));
    copy.nodes_.back().lane = node.lane;
    for (size_t index = 0; index < results.size(); ++index)
      if (copies.emplace(node.outputs[index], results[index]).second) results[index]->name = node.outputs[index]->name;
  }
  for (const Output& output : outputs) copy.add_output(output.name, copies.at(output.value));
  return copy;
}

void verify(const Graph& graph) {
  std::unordered_set<const Value*> made(graph.inputs().begin(), graph.inputs().end());
  std::unordered_map<const Value*, size_t> uses;
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) {
      if (!input) continue;
      if (!input->constant && !made.contains(input)) fail("{} reads a value before it is made", node.op.name());
      ++uses[input];
    }
    if (!std::ranges::equal(infer_checked(node.op, node.inputs), node.outputs, fits_inferred))
      fail("the results of {} do not have the types that it infers", node.op.name());
    made.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const auto& [value, count] : uses)
    if (value->users.size() != count) fail("the users of '{}' are recorded wrongly", value->name);
  for (const Output& output : graph.outputs())
    if (!output.value->constant && !made.contains(output.value)) fail("nothing makes the output '{}'", output.name);
}

}  // namespace planish
