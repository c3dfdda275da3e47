#include "convert/onnx/decoding.h"

#include <unordered_map>

#include "compiler/filters.h"
#include "models/quantized/foreign_matrix.h"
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

bool is_right_factor(const Node* user, const Value* value) {
  return user->op.as<MatMul>() && user->inputs[1] == value && user->inputs[0] != value;
}

// For bytes times a scale for each output, which only products and lookups read: the matrix of rows, still in bytes.
// `is_turned` says whether the value is its transpose.
Constant as_byte_rows(const Value& value, bool& is_turned) {
  const Node* cast = value.producer->op.name() == Mul::kName ? value.producer->inputs[0]->producer : nullptr;
  const Constant codes = cast && cast->op.as<Cast>() ? cast->inputs[0]->constant : nullptr;
  if (!codes || value.type.dtype != DType::f32 || codes->shape().size() != 2 || codes->size() == 0 ||
      (codes->dtype() != DType::i8 && codes->dtype() != DType::f8e4m3fn))
    return nullptr;
  const auto turns_for_products = [&](const Node* user) {
    return user->op.as<Transpose>() && user->op.as<Transpose>()->perm[0] == 1 &&
           std::ranges::all_of(user->outputs[0]->users,
                               [&](const Node* next) { return is_right_factor(next, user->outputs[0]); });
  };
  const auto reads_rows = [&](const Node* user) {
    return turns_for_products(user) || (user->op.as<Gather>() && user->op.as<Gather>()->axis == 0);
  };
  is_turned = std::ranges::all_of(value.users, [&](const Node* user) { return is_right_factor(user, &value); });
  const int64_t rows = codes->shape()[is_turned];
  const int64_t columns = codes->shape()[!is_turned];
  const Shape& levels = value.producer->inputs[1]->shape();
  const bool is_by_row =
      levels == (is_turned ? Shape{1, rows} : Shape{rows, 1}) || (is_turned && levels == Shape{rows});
  if ((!is_turned && !std::ranges::all_of(value.users, reads_rows)) || (!is_by_row && product(levels) != 1))
    return nullptr;

  const bool is_fp8 = codes->dtype() == DType::f8e4m3fn;
  const uint8_t flip = is_fp8 ? 0 : 0x80;
  return constant_of({rows,
                      columns,
                      is_fp8 ? Encoding::Codes::fp8 : Encoding::Codes::integer,
                      8,
                      codes->codes(),
                      is_turned ? turned_byte_reader(codes->codes(), flip) : byte_reader(codes->codes(), flip),
                      {evaluated(*value.producer->inputs[1]), columns, is_by_row, 1}});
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
  struct Found {
    Node* node;
    Constant weight;  // null if it must be expanded
    bool wants_rows;
  };
  // All are counted before any is expanded, so that too many are refused at once.
  const Derivations derivations(graph);
  std::vector<Found> all;
  for (Node& node : graph.nodes()) {
    const Value* value = node.outputs[0];
    if (!derivations.is_decoded_weight(value)) continue;
    bool wants_rows = false;
    const Constant weight = graph.is_output(value) ? nullptr : as_byte_rows(*value, wants_rows);
    if (!weight) tensors.count_expansion(element_count(*fixed_shape(value->shape())) * size_of(value->type.dtype));
    all.push_back({&node, weight, wants_rows});
  }

  bool feeds_product = false;
  for (auto& [node, weight, wants_rows] : all) {
    Value* value = node->outputs[0];
    const auto is_matmul = [&](const Node* user) { return user->op.as<MatMul>() && user->inputs[1] == value; };
    feeds_product |= std::ranges::any_of(value->users, [&](const Node* user) {
      return is_matmul(user) || user->op.as<Transpose>() || user->op.as<Conv>() || user->op.as<ConvTranspose>();
    });
    if (!weight) {
      wants_rows = value->type.rank() == 2 && std::ranges::all_of(value->users, is_matmul);
      weight = make_plain_constant(wants_rows ? transposed_matrix(evaluated(*value)) : evaluated(*value));
    }
    const Graph::InsertionPoint here(graph, *node);
    const Term constant{&graph, graph.add_constant(codes_of(value)->name, weight)};
    graph.replace(value, (wants_rows ? constant.transpose({1, 0}) : constant).value);
  }
  return feeds_product;
}

}  // namespace planish::onnx
