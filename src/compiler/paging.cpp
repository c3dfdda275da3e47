#include "compiler/paging.h"

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ops/attention.h"
#include "ops/movement.h"

namespace planish {
namespace {

bool has_row_per_token(const Value* value, const Shape& tokens) {
  return value->type.rank() == 3 && Shape(value->shape().begin(), value->shape().end() - 1) == tokens;
}

// The nodes after the last one that mixes tokens. They need only run on the rows that are wanted.
std::vector<const Node*> row_wise_tail(const Graph& graph, const Shape& tokens) {
  std::vector<const Node*> tail;
  std::unordered_set<const Node*> members;
  const auto fits = [&](const Value* input) { return !input || input->constant || has_row_per_token(input, tokens); };
  const auto feeds_only_tail = [&](const Value* output) {
    return std::ranges::all_of(output->users, [&](const Node* user) { return members.contains(user); });
  };
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!node.op.traits().row_wise || !std::ranges::all_of(node.inputs, fits) ||
        !std::ranges::all_of(node.outputs, feeds_only_tail))
      continue;
    tail.push_back(&node);
    members.insert(&node);
  }
  std::ranges::reverse(tail);
  return tail;
}

Value* logits_of_rows(Graph& graph, Value* rows) {
  std::unordered_map<const Value*, Value*> narrowed;
  const auto narrow = [&](Value* value) {
    if (!value || value->constant) return value;
    Value*& known = narrowed[value];
    return known ? known : known = graph.add(Gather{.axis = 1}, {value, rows});
  };
  for (const Node* node : row_wise_tail(graph, graph.inputs()[kPagedTokens]->shape())) {
    Values operands;
    for (Value* input : node->inputs) operands.push_back(narrow(input));
    const Values results = graph.add_node(node->op, operands);
    for (size_t index = 0; index < results.size(); ++index) {
      results[index]->name = node->outputs[index]->name;
      narrowed[node->outputs[index]] = results[index];
    }
  }
  return narrow(graph.outputs()[0].value);
}

}  // namespace

bool is_language_model(const Graph& graph) {
  if (graph.inputs().size() != 1 || graph.outputs().size() != 1) return false;
  const TensorType& tokens = graph.inputs()[0]->type;
  const Value* logits = graph.outputs()[0].value;
  return tokens.dtype == DType::i64 && tokens.rank() == 2 && logits->type.dtype == DType::f32 &&
         has_row_per_token(logits, tokens.shape) && logits->shape()[2].known() > 0;
}

Graph paged_for_generation(const Graph& model) {
  PLANISH_CHECK(is_language_model(model));
  Graph graph = model.clone();
  const TensorType per_token = graph.inputs()[kPagedTokens]->type;
  graph.add_input("positions", per_token);
  graph.add_input("sequences", per_token);
  graph.add_input("block_table", {DType::i64, {Dim::symbol("sequences"), Dim::symbol("blocks")}});
  Value* rows = graph.add_input("wanted_rows", {DType::i64, {Dim::symbol("rows")}});
  graph = graph.slice({}, {{graph.outputs()[0].name, logits_of_rows(graph, rows)}});

  Value* positions = graph.inputs()[kPagedPositions];
  Value* sequences = graph.inputs()[kPagedSequences];
  Value* table = graph.inputs()[kPagedBlockTable];

  rewrite_nodes(graph, [&](const Node& node) -> Values {
    if (node.op.as<Positions>()) return {positions};
    const Attention* attention = node.op.as<Attention>();
    if (!attention) return {};
    const PagedAttention paged{static_cast<const AttentionSpec&>(*attention)};
    const int64_t head_size = *node.inputs[0]->shape()[2].known() / paged.heads;
    Value* pages = graph.add_input(fmt::format("pages.{}", graph.inputs().size() - kPagedFirstPages),
                                   paged.pages_type(Dim::symbol("pages"), head_size));
    return graph.add_node(paged, {node.inputs[0], node.inputs[1], node.inputs[2], positions, sequences, table, pages});
  });
  return graph;
}

}  // namespace planish
