#include "compiler/paging.h"

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "compiler/past.h"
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

Value* logits_of_rows(Graph& graph, const Shape& tokens, Value* rows) {
  std::unordered_map<const Value*, Value*> narrowed;
  const auto narrow = [&](Value* value) {
    if (!value || value->constant) return value;
    Value*& known = narrowed[value];
    return known ? known : known = graph.add(Gather{.axis = 1}, {value, rows});
  };
  for (const Node* node : row_wise_tail(graph, tokens)) {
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

bool gives_logits_for(const Graph& graph, const TensorType& tokens) {
  const Value* logits = graph.outputs()[0].value;
  return tokens.dtype == DType::i64 && tokens.rank() == 2 && logits->type.dtype == DType::f32 &&
         has_row_per_token(logits, tokens.shape) && logits->shape()[2].known() > 0;
}

// What the nodes that depend on the last input read from those that depend on the others alone.
Values encoder_results(const Graph& graph) {
  std::unordered_set<const Value*> decoded{graph.inputs().back()};
  std::unordered_set<const Value*> encoded(graph.inputs().begin(), graph.inputs().end() - 1);
  Values results;
  for (const Node& node : graph.nodes()) {
    const auto reads = [&](const auto& set) {
      return std::ranges::any_of(node.inputs, [&](const Value* input) { return set.contains(input); });
    };
    if (reads(decoded)) {
      decoded.insert(node.outputs.begin(), node.outputs.end());
      for (Value* input : node.inputs)
        if (encoded.contains(input) && !std::ranges::count(results, input)) results.push_back(input);
    } else if (reads(encoded)) {
      encoded.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return results;
}

std::string encoded_name(size_t index) { return fmt::format("{}{}", kEncodedPrefix, index); }

}  // namespace

bool is_language_model(const Graph& graph) {
  return graph.inputs().size() == 1 && graph.outputs().size() == 1 && gives_logits_for(graph, graph.inputs()[0]->type);
}

bool is_encoder_decoder(const Graph& graph) {
  return graph.inputs().size() > 1 && !graph.outputs().empty() && graph.inputs().back()->name == "decoder_input_ids" &&
         gives_logits_for(graph, graph.inputs().back()->type);
}

Graph encoder_for_generation(const Graph& model) {
  const Graph graph = model.clone();  // without unused nodes, as the decoder's is
  std::vector<Output> outputs;
  for (Value* result : encoder_results(graph)) outputs.push_back({encoded_name(outputs.size()), result});
  Graph encoder = graph.slice({}, outputs);
  encoder.remove_input(encoder.inputs().size() - 1);
  return encoder;
}

Graph decoder_for_generation(const Graph& model) {
  Graph graph = model.clone();
  const Values memory = encoder_results(graph);
  const Shape tokens = graph.inputs().back()->shape();
  Value* rows = graph.add_input(kWantedRows, {DType::i64, {Dim::symbol("rows")}});
  graph = graph.slice(memory, {{graph.outputs()[0].name, logits_of_rows(graph, tokens, rows)}});
  for (size_t count = 1; count < model.inputs().size(); ++count) graph.remove_input(0);
  for (size_t index = 0; Value * input : std::span(graph.inputs()).last(memory.size()))
    input->name = encoded_name(index++);
  return graph;
}

int64_t length_boundary(const Graph& model) {
  for (const Node& node : model.nodes())
    if (const Exceeds* exceeds = node.op.as<Exceeds>()) return exceeds->limit;
  return 0;
}

Graph paged_for_generation(const Graph& model) {
  PLANISH_CHECK(is_language_model(model) || is_encoder_decoder(model));
  Graph graph = model.clone();
  const Values memory = encoder_results(graph);
  const size_t encoder_inputs = graph.inputs().size() - 1;
  const TensorType per_token = graph.inputs().back()->type;
  Value* positions = graph.add_input("positions", per_token);
  Value* sequences = graph.add_input("sequences", per_token);
  const Term lengths{&graph, graph.add_input("lengths", per_token)};
  Value* table = graph.add_input("block_table", {DType::i64, {Dim::symbol("sequences"), Dim::symbol("blocks")}});
  Value* rows = graph.add_input("wanted_rows", {DType::i64, {Dim::symbol("rows")}});
  graph.add_output(std::string(graph.outputs()[0].name), logits_of_rows(graph, per_token.shape, rows));

  int layer = 0;
  rewrite_nodes(graph, [&](const Node& node) -> Values {
    if (node.op.as<Positions>() && node.outputs[0]->type == per_token) return {positions};
    if (const Exceeds* exceeds = node.op.as<Exceeds>()) return {(lengths.integer(exceeds->limit) < lengths).value};
    const Attention* attention = node.op.as<Attention>();
    if (!attention) return {};
    const PagedAttention paged{static_cast<const AttentionSpec&>(*attention)};
    const Values& in = node.inputs;
    Value* pages = graph.add_input(fmt::format("{}{}", kPagesPrefix, layer++),
                                   paged.pages_type(Dim::symbol("pages"), *in[0]->shape()[2].known() / paged.heads));
    return graph.add_node(paged, {in[0], in[1], in[2], positions, sequences, table, pages, in[3]});
  });
  graph = graph.slice(memory, {graph.outputs().back()});
  for (size_t count = 0; count < encoder_inputs; ++count) graph.remove_input(0);
  return graph;
}

}  // namespace planish
