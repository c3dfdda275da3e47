#include "calib/blocks.h"

#include <fnmatch.h>

#include <unordered_map>

#include "ops/indexing.h"
#include "ops/movement.h"

namespace planish {
namespace {

// A run must be able to bind the sizes from it, and it must hold no list of sizes, whose contents shape rules use.
bool can_be_an_input(const Value& value) {
  return value.type.dtype == DType::f32 &&
         std::ranges::all_of(value.shape(), [](const Dim& dim) { return !dim.has_unknown() || dim.as_symbol(); });
}

// Also a filter that is no matrix, which weight_of() leaves out.
bool has_constant_weight(const Node& node) {
  const Value* weight = node.op.traits().weight < 0 ? nullptr : node.inputs[node.op.traits().weight];
  return weight && weight->constant && weight->type.rank() > 1 && is_float(weight->type.dtype);
}

}  // namespace

Value* weight_of(const Node& node) {
  if (node.op.traits().weight < 0) return nullptr;
  if (const Gather* gather = node.op.as<Gather>(); gather && gather->axis != 0) return nullptr;
  Value* weight = node.inputs[node.op.traits().weight];
  const bool fits = weight->constant && weight->type.rank() == 2 && weight->type.dtype == DType::f32;
  return fits && weight->constant->size() > 0 ? weight : nullptr;
}

bool name_holds(const Value& weight, const std::string& pattern) {
  return fnmatch(("*" + pattern + "*").c_str(), weight.name.c_str(), 0) == 0;
}

Graph Block::graph(const Graph& model, const Values& taps) const {
  std::vector<Output> outputs{{"output", output}};
  for (Value* tap : taps) outputs.push_back({"tap", tap});
  return model.slice(input ? Values{input} : Values{}, outputs);
}

std::vector<Block> find_blocks(const Graph& model) {
  const Value* result = model.outputs().at(0).value;  // others, such as a decoder's present, need not cross a cut
  std::vector<Block> blocks(1);
  std::unordered_map<Value*, size_t> uses_left;  // of the values in flight that depend on a weight
  for (const Node& node : model.nodes()) {
    bool depends = weight_of(node) != nullptr;
    if (depends) blocks.back().weighted_nodes.push_back(&node);
    for (Value* input : node.inputs) {
      const auto found = uses_left.find(input);
      if (found == uses_left.end()) continue;
      depends = true;
      if (--found->second == 0) uses_left.erase(found);
    }
    for (Value* output : node.outputs)
      if (const size_t uses = output->users.size() + (output == result); depends && uses > 0) uses_left[output] = uses;
    if (uses_left.size() == 1 && can_be_an_input(*uses_left.begin()->first) && !blocks.back().weighted_nodes.empty()) {
      blocks.back().output = uses_left.begin()->first;
      blocks.push_back({.input = uses_left.begin()->first});
    }
  }
  if (blocks.back().weighted_nodes.empty()) blocks.pop_back();
  if (blocks.empty()) return blocks;
  blocks.back().output = model.outputs().at(0).value;
  blocks.back().is_last = true;
  return blocks;
}

std::vector<Output> telling_outputs(const Graph& model) {
  std::vector<Output> outputs = model.outputs();
  std::ranges::stable_partition(outputs, [](const Output& output) { return is_float(output.value->type.dtype); });
  std::vector<Output> telling;
  std::unordered_set<const Node*> covered;
  for (const Output& output : outputs) {
    const size_t before = covered.size();
    for (const Node* node : nodes_behind({&output, 1}))
      if (has_constant_weight(*node)) covered.insert(node);
    if (covered.size() > before) telling.push_back(output);
  }
  return telling.empty() ? std::vector{outputs.at(0)} : telling;
}

std::unordered_set<const Node*> nodes_behind(std::span<const Output> outputs, const Value* given) {
  std::unordered_set<const Node*> nodes;
  Values pending;
  for (const Output& output : outputs) pending.push_back(output.value);
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value && value != given && value->producer && nodes.insert(value->producer).second)
      pending.insert(pending.end(), value->producer->inputs.begin(), value->producer->inputs.end());
  }
  return nodes;
}

}  // namespace planish
