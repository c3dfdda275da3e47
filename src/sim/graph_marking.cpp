// Outlines a Graph whose layers are recognized, and gives it marks.

#include "compiler/filters.h"
#include "compiler/fixed_grids.h"
#include "compiler/simplify.h"
#include "ir/rewrite.h"
#include "ops/convolution.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "ops/sampling.h"
#include "sim/marked_model.h"
#include "sim/marks.h"

namespace planish::sim {
namespace {

bool is_bound(const Node& node, std::string_view function) {
  return node.op.name() == function && scalar_in(node.inputs[1]);
}

// The first half of a Clip.
bool is_inner_bound(const Node& node) {
  const Value& result = *node.outputs[0];
  return is_bound(node, "Max") && result.users.size() == 1 && result.output_places.empty() &&
         is_bound(*result.users[0], "Min");
}

std::string onnx_type_of(const Node& node) {
  static const std::map<std::string_view, std::string> renamed{{"LayerNorm", "LayerNormalization"},
                                                               {"RmsNorm", "RMSNormalization"},
                                                               {"Linear", "Gemm"},
                                                               {"Sizes", "Shape"},
                                                               {"relu", "Relu"},
                                                               {"silu", "Swish"},
                                                               {"gelu", "Gelu"},
                                                               {"gelu_tanh", "Gelu"}};
  const Op& op = node.op;
  if (op.traits().is_view) return "Reshape";
  if (is_bound(node, "Max") || is_bound(node, "Min")) return "Clip";
  if (const Pool* pool = op.as<Pool>()) return pool->function == "max" ? "MaxPool" : "AveragePool";
  if (const Reduce* reduce = op.as<Reduce>()) return "Reduce" + (reduce->function == "Add" ? "Sum" : reduce->function);
  const std::string_view name = op.as<Activation>() ? std::string_view(op.as<Activation>()->function) : op.name();
  return renamed.contains(name) ? renamed.at(name) : std::string(name);
}

void give_unique_names(Graph& graph) {
  std::set<std::string> taken;
  const auto name = [&](Value* value, std::string_view kind) {
    const std::string wish = value->name.empty() ? std::string(kind) : value->name;
    for (size_t number = taken.size(); value->name.empty() || !taken.insert(value->name).second; ++number)
      value->name = fmt::format("{}_{}", wish, number);
  };
  for (Value* input : graph.inputs()) name(input, "input");
  std::set<const Value*> named;
  for (const auto& [output, value] : graph.outputs())
    if (value->producer && named.insert(value).second) name((value->name = output, value), "output");
  for (Value* constant : graph.constants())
    if (!constant->name.empty() ||
        std::ranges::any_of(constant->users, [](const Node* user) { return has_weight_and_bias(*user); }))
      name(constant, "weight");
  for (const Node& node : graph.nodes()) {
    const bool has_weight = has_weight_and_bias(node) && node.inputs[1]->constant;
    for (Value* result : node.outputs)
      if (!named.contains(result)) name(result, has_weight ? node.inputs[1]->name + ".output" : onnx_type_of(node));
  }
}

// Leaves the float model, whose weights lie on the grids.
std::map<std::string, Grid> take_grids(Graph& graph) {
  std::map<std::string, Grid> grids;
  const auto refuse = [](std::string_view name) {
    fail("{} is rounded in a way that is no fixed grid. Start from the float model.", name);
  };
  rewrite_nodes(graph, [&](const Node& node) -> Values {
    if (!node.op.as<Encode>() && !node.op.as<Decode>()) return {};
    const Value& result = *node.outputs[0];
    const std::optional<Grid> grid = node.op.as<Encode>() ? grid_of_activation(result) : grid_of_decoded(result);
    Value* source = node.inputs[0];
    if (!grid) refuse(source->name);
    const bool is_output = node.op.as<Encode>() && graph.is_output(&result);
    if (is_output) source->name = result.name;
    grids[source->name] = *grid;
    return {node.op.as<Encode>() ? source : graph.add_constant(source->name, make_constant(*numbers_of(result)))};
  });
  for (Value* value : graph.constants()) {
    if (!value->type.encoding.is_packed()) continue;
    const std::optional<Grid> grid = Grid::of(*value->constant, period_of(*value));
    if (!grid) refuse(value->name);
    grids[value->name] = *grid;
    graph.replace(value, graph.add_constant(value->name, make_constant(value->constant->decoded())));
  }
  return grids;
}

void untie_tables(Graph& graph) {
  for (Node& node : graph.nodes()) {
    const Value* weight = node.op.as<Linear>() ? node.inputs[1] : nullptr;
    if (weight && weight->constant &&
        std::ranges::any_of(weight->users, [](const Node* user) { return user->op.as<Gather>(); }))
      graph.set_operand(
          node, 1,
          graph.add_constant(weight->name + ".head", std::make_shared<const EncodedTensor>(*weight->constant)));
  }
}

Step step_of(const Node& node) {
  Step step{node.outputs[0]->name, onnx_type_of(node)};
  const bool has_parameters = has_weight_and_bias(node) || node.op.as<LayerNorm>() || node.op.as<RmsNorm>();
  for (size_t place = 0; place < node.inputs.size(); ++place) {
    const Value* input = node.inputs[place];
    if (input && input->producer && is_inner_bound(*input->producer)) input = input->producer->inputs[0];
    if (!input || !can_be_rounded(input->type.dtype) || input->name.empty() || (place > 0 && node.op.as<Resize>()))
      continue;
    const bool is_table = node.op.as<Gather>() && may_pack(*input);
    if (input->constant && (is_table || (has_parameters && place > 0)))
      step.parameters[place < 2 ? "weight" : "bias"] = input->name;
    else if (!input->constant)
      step.inputs.push_back(input->name);
  }
  for (const Value* result : node.outputs)
    if (can_be_rounded(result->type.dtype)) step.outputs.push_back(result->name);
  if (const Conv* conv = node.op.as<Conv>())
    step.stands_alone = conv->window.kernel.size() == 3 || (conv->groups > 1 && node.inputs[1]->shape()[1] == 1);
  return step;
}

void put_mark_behind(Value* value, Graph& graph) {
  if (value->users.empty() && value->output_places.empty()) return;
  const std::vector<Node*> users = value->users;
  const auto next = value->producer ? std::next(value->producer->position) : graph.nodes().begin();
  std::optional<Graph::InsertionPoint> here;
  if (next != graph.nodes().end()) here.emplace(graph, *next);
  Value* mark = graph.add(Mark{value->name}, {value});
  for (Node* user : users)
    graph.set_operand(*user, std::ranges::find(user->inputs, value) - user->inputs.begin(), mark);
  while (!value->output_places.empty()) graph.set_output(value->output_places.back(), mark);
}

}  // namespace

MarkedModel mark_graph(const Graph& source, bool unties) {
  MarkedModel model{source.clone()};
  Graph& graph = model.graph;
  if (unties) untie_tables(graph);
  give_unique_names(graph);
  model.stored_grids = take_grids(graph);
  flatten_filters(graph);

  std::map<std::string, Value*> values;
  for (Value* constant : graph.constants()) values[constant->name] = constant;
  for (Value* input : graph.inputs()) {
    values[input->name] = input;
    if (can_be_rounded(input->type.dtype)) model.outline.inputs.push_back(input->name);
  }
  for (const Output& output : graph.outputs()) model.outline.outputs.push_back(output.value->name);
  Names marked = model.outline.inputs;
  for (const Node& node : graph.nodes()) {
    if (is_inner_bound(node)) continue;
    for (Value* result : node.outputs) values[result->name] = result;
    const Step& step = model.outline.steps.emplace_back(step_of(node));
    marked.insert(marked.end(), step.outputs.begin(), step.outputs.end());
    for (const auto& [role, name] : step.parameters)
      if (std::ranges::none_of(values.at(name)->users, [](const Node* user) { return has_weight_and_bias(*user); }))
        marked.push_back(name);
  }
  for (const std::string& name : marked)
    if (const auto value = values.extract(name)) put_mark_behind(value.mapped(), graph);
  model.find_constants();
  return model;
}

}  // namespace planish::sim
