#include "convert/onnx/decoding.h"

#include <unordered_map>

#include "ops/builder.h"
#include "ops/convolution.h"

namespace planish::onnx {
namespace {

// What is known of a value that follows from constants alone.
struct Derivation {
  int64_t largest_constant = 0;
  int64_t nodes = 0;
  bool decodes = false;
};

Tensor evaluated(const Value& value) {
  if (value.constant) return value.constant->decoded();
  check_interrupt();
  std::vector<Tensor> operands;
  std::vector<TensorView> views;
  operands.reserve(value.producer->inputs.size());
  for (const Value* input : value.producer->inputs)
    views.push_back(input ? TensorView(operands.emplace_back(evaluated(*input))) : TensorView());
  Tensor result(value.type.dtype, fixed_shape(value.shape()).value());
  if (result.size() > 0) value.producer->op.evaluate(views, std::array{TensorView(result)});
  for (const Tensor& operand : operands) release_mapped(operand.data(), operand.bytes());
  return result;
}

// Formulas have the codes as their first operand.
const Value* codes_of(const Value* value) {
  while (value->producer) value = value->producer->inputs[0];
  return value;
}

class Derivations {
 public:
  explicit Derivations(const Graph& graph) {
    for (const Node& node : graph.nodes())
      if (const std::optional<Derivation> derivation = of(node)) known_[node.outputs[0]] = *derivation;
  }

  bool is_decoded_weight(const Value* value) const {
    const auto is_left_to_run = [&](const Node* user) { return !known_.contains(user->outputs[0]); };
    return known_.contains(value) && known_.at(value).decodes && is_float(value->type.dtype) &&
           std::ranges::any_of(value->users, is_left_to_run);
  }

 private:
  std::optional<Derivation> of(const Node& node) const {
    constexpr int64_t kMaxNodes = 32;
    const TensorType& result = node.outputs[0]->type;
    const auto shape = fixed_shape(result.shape);
    // A product reads a transposed matrix in place, and so can share it with an embedding.
    const bool is_cheap = node.op.traits().row_wise || node.op.traits().is_view || node.op.as<Gather>() ||
                          node.op.as<Slice>() || (node.op.as<Transpose>() && !is_float(result.dtype));
    if (!shape || !is_cheap || !node.op.has_reference() || node.outputs.size() > 1) return std::nullopt;
    const DType source = node.inputs[0]->type.dtype;
    Derivation all{.nodes = 1,
                   .decodes = node.op.as<Cast>() && is_float(result.dtype) && source != DType::boolean &&
                              (!is_float(source) || is_narrow(source))};
    for (const Value* input : node.inputs) {
      if (!input) continue;
      if (!input->constant && !known_.contains(input)) return std::nullopt;
      const Derivation one = input->constant ? Derivation{input->constant->size()} : known_.at(input);
      all = {std::max(all.largest_constant, one.largest_constant), all.nodes + one.nodes, all.decodes || one.decodes};
    }
    return all.nodes <= kMaxNodes && element_count(*shape) <= all.largest_constant ? std::optional(all) : std::nullopt;
  }

  std::unordered_map<const Value*, Derivation> known_;
};

}  // namespace

bool decode_weights(Graph& graph, TensorReader& tensors) {
  const Derivations derivations(graph);
  bool feeds_product = false;
  for (Node& node : graph.nodes()) {
    Value* value = node.outputs[0];
    if (!derivations.is_decoded_weight(value)) continue;
    const auto is_matmul = [&](const Node* user) { return user->op.as<MatMul>() && user->inputs[1] == value; };
    feeds_product |= std::ranges::any_of(value->users, [&](const Node* user) {
      return is_matmul(user) || user->op.as<Transpose>() || user->op.as<Conv>() || user->op.as<ConvTranspose>();
    });
    tensors.count_expansion(element_count(*fixed_shape(value->shape())) * size_of(value->type.dtype));
    Tensor weight = evaluated(*value);
    const bool wants_rows = value->type.rank() == 2 && std::ranges::all_of(value->users, is_matmul);
    if (wants_rows) {
      const Tensor rows(weight.dtype(), {weight.shape()[1], weight.shape()[0]});
      copy_strided(TensorView(weight), 0, {1, weight.shape()[1]}, TensorView(rows));
      weight = rows;
    }
    const Graph::InsertionPoint here(graph, node);
    const Term constant{&graph, graph.add_constant(codes_of(value)->name, make_plain_constant(weight))};
    graph.replace(value, (wants_rows ? constant.transpose({1, 0}) : constant).value);
  }
  return feeds_product;
}

}  // namespace planish::onnx
