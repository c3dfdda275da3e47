#include "compiler/weights.h"

#include <cmath>

#include "compiler/filters.h"
#include "compiler/simplify.h"
#include "ops/builder.h"
#include "ops/convolution.h"
#include "ops/decode.h"
#include "ops/layers.h"

namespace planish {
namespace {

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

bool is_plain_constant(const Value* value) { return value->constant && value->type.encoding.is_plain(); }

/// A constant matrix, as a product sees it through transposes and a cast to f32.
struct StoredMatrix {
  Value* value;
  bool is_transposed = false;

  explicit StoredMatrix(Value* operand) : value(operand) {
    constexpr int kMaxSteps = 8;
    for (int step = 0; step < kMaxSteps && value->producer && value->type.rank() == 2; ++step) {
      const Op& op = value->producer->op;
      Value* source = value->producer->inputs[0];
      const bool widens = op.as<Cast>() && value->type.dtype == DType::f32 && is_half(source->type.dtype);
      if (!widens && !op.as<Transpose>()) return;
      is_transposed ^= !widens && op.as<Transpose>()->perm[0] == 1;
      value = source;
    }
  }
  bool exists() const {
    return value->constant && (is_plain_constant(value) || is_transposed) && value->type.rank() == 2 &&
           value->constant->size() > 0;
  }
};

// Linear needs the width to be known. Where it is not, this reshape changes nothing, but fails if the width is another.
Term with_known_width(Term x, int64_t width) {
  if (x.shape().back() == width) return x;
  Index sizes(x.rank());
  sizes.back() = width;
  return x.apply(ReshapeAs{.zero_keeps = 1}, x.integers(sizes));
}

// Folding is for the stored graph, which must not grow by it, nor lose the integer codes that its source had.
bool stays_compact(const Node& node) {
  constexpr int64_t kAlwaysSmall = 1024;
  if (node.op.as<Decode>()) return false;
  int64_t elements = 0;
  for (const Value* input : node.inputs)
    if (input && input->constant) elements += input->constant->size();
  const bool decodes = node.op.as<Cast>() && !is_float(node.inputs[0]->type.dtype);
  return std::ranges::all_of(node.outputs, [&](const Value* output) {
    const auto shape = fixed_shape(output->shape());
    return shape && element_count(*shape) <= std::max(decodes ? 0 : elements, kAlwaysSmall);
  });
}

/// A Conv, a ConvTranspose or a Linear, seen by its outputs.
struct ChannelLayer {
  const Node& node;

  int64_t rank() const { return node.outputs[0]->type.rank(); }
  int64_t axis() const { return node.op.as<Linear>() ? rank() - 1 : 1; }
  const Dim& channels() const { return node.outputs[0]->shape()[axis()]; }

  /// Whether it is a constant that runs along the channels alone, when it is broadcast to `result_rank` axes.
  bool runs_along_channels(const Value* value, int64_t result_rank) const {
    const int64_t from_end = rank() - axis();
    const int64_t axes = value->type.rank();
    return is_plain_constant(value) && value->type.dtype == DType::f32 && axes >= from_end && axes <= result_rank &&
           value->shape()[axes - from_end] == channels() && product(value->shape()) == channels();
  }

  template <class Change>
  Tensor changed_weight(std::span<const float> factors, const Change& change) const {
    const Tensor weight = TensorView(node.inputs[1]->constant->codes()).copy();
    const ConvTranspose* transposed = node.op.as<ConvTranspose>();
    const Index& shape = weight.shape();
    const int64_t lines = shape[0] * (transposed ? shape[1] : 1);
    for (int64_t line = 0, length = weight.size() / lines; line < lines; ++line) {
      const int64_t channel = transposed ? line / (lines / transposed->groups) * shape[1] + line % shape[1] : line;
      for (float& value : weight.values<float>().subspan(line * length, length))
        value = change(value, factors[channel]);
    }
    return weight;
  }
};

bool is_only_use(const Value* constant, const Graph& graph, const std::set<Constant>& shared) {
  return constant->users.size() == 1 && !graph.is_output(constant) && !shared.contains(constant->constant);
}

template <class Change, bool kScales>
Values fold_into_layer(const Match& match, const std::set<Constant>& shared) {
  const ChannelLayer layer{match.node("layer")};
  Graph& graph = *match.graph;
  Values operands = layer.node.inputs;
  const Value* weight = operands[1];
  const Value* bias = operands[2];
  const Value* vector = match["vector"];
  const Node* view = match.nodes.contains("view") ? &match.node("view") : nullptr;
  const Shape& shape = (view ? *view : layer.node).outputs[0]->shape();
  if (view && (shape.empty() || shape.back() != layer.channels())) return {};
  if (!layer.runs_along_channels(vector, std::ssize(shape)) || (bias && !is_plain_constant(bias))) return {};
  const std::span<const float> numbers = vector->constant->codes().values<float>();

  if constexpr (kScales) {
    const auto is_safe = [](float factor) { return std::isfinite(factor) && std::isfinite(Change{}(1.0F, factor)); };
    if (!is_plain_constant(weight) || weight->constant->size() == 0 || !is_only_use(weight, graph, shared) ||
        !std::ranges::all_of(numbers, is_safe))
      return {};
    operands[1] = graph.add_constant(weight->name, make_constant(layer.changed_weight(numbers, Change{})));
    weight->constant->release();
  }
  if (bias || !kScales) {
    const Tensor sums = bias ? TensorView(bias->constant->codes()).copy() : Tensor(DType::f32, {std::ssize(numbers)});
    std::ranges::transform(sums.values<float>(), numbers, sums.values<float>().begin(), Change{});
    const Value* namesake = bias ? bias : vector;
    operands[2] = graph.add_constant(is_only_use(namesake, graph, shared) ? namesake->name : "", make_constant(sums));
  }
  Values results = graph.add_node(layer.node.op, operands);
  if (!view) return results;
  results.insert(results.end(), view->inputs.begin() + 1, view->inputs.end());
  return graph.add_node(view->op, results);
}

}  // namespace

Value* WeightFinder::as_rows(Graph& graph, const Value& matrix, bool transposes) {
  const Tensor& codes = matrix.constant->codes();
  if (!transposes)
    return graph.add_constant(matrix.name, is_half(codes.dtype()) ? make_constant(codes) : matrix.constant);
  Constant& rows = transposed_[matrix.constant];
  if (!rows) {
    rows = make_constant(transposed_matrix(codes));
    matrix.constant->release();
  }
  return graph.add_constant(matrix.name, rows);
}

Values WeightFinder::make_linear(Graph& graph, const Node& node) {
  const bool is_filter = node.op.as<Conv>() || node.op.as<ConvTranspose>();
  if (is_filter) return node.inputs[1]->constant ? computed_in_f32(graph, node) : Values{};
  if (!node.op.as<MatMul>()) return {};
  const StoredMatrix matrix(node.inputs[1]);
  if (!matrix.exists()) return {};
  const Term x{&graph, node.inputs[0]};
  if (x.dtype() != DType::f32) return computed_in_f32(graph, node);
  const bool is_usable = matrix.is_transposed && matrix.value->type.dtype == DType::f32;
  Value* weight = is_usable ? matrix.value : as_rows(graph, *matrix.value, !matrix.is_transposed);
  return graph.add_node(Linear{}, {with_known_width(x, weight->constant->columns()).value, weight});
}

Values WeightFinder::fold(Graph& graph, const Node& node) {
  Values constants = stays_compact(node) ? folder_.fold(graph, node) : Values{};
  const Value* source = constants.size() == 1 && !node.inputs.empty() ? node.inputs[0] : nullptr;
  if (!source || !source->constant || source->name.empty() || !is_float(source->type.dtype) ||
      source->constant->size() <= 1)
    return constants;
  // What is made from a parameter keeps its name, with a number if there are several.
  const bool is_alone = source->users.size() == 1 && !graph.is_output(source) && !parts_.contains(source->name);
  constants[0]->name = is_alone ? source->name : fmt::format("{}.{}", source->name, parts_[source->name]++);
  source->constant->release();
  return constants;
}

void WeightFinder::run(Graph& graph) {
  const auto make_linears = [&] { rewrite_nodes(graph, [&](const Node& node) { return make_linear(graph, node); }); };
  make_linears();  // before folding can copy a matrix that they might read in place
  simplify(graph, [&](const Node& node) { return fold(graph, node); });
  make_linears();
  rewrite_nodes(graph, [&](const Node& node) { return fold(graph, node); });
}

std::vector<Rule> channel_rules(const std::set<Constant>& shared) {
  std::vector<Rule> rules;
  const auto add = [&](std::string_view function, const Pattern& operand, auto fold) {
    rules.push_back({{"root", function, {operand, any_value("vector")}},
                     [&shared, fold](const Match& match) { return fold(match, shared); }});
  };
  const Pattern linear = op_node<Linear>("layer");
  // TensorFlow multiplies a flat matrix, and adds the bias once the axes are back.
  for (const Pattern& layer : {op_node<Conv>("layer"), op_node<ConvTranspose>("layer"), linear,
                               op_node<Reshape>("view", {linear}), op_node<ReshapeAs>("view", {linear})}) {
    add("Add", layer, fold_into_layer<std::plus<>, false>);
    add("Sub", layer, fold_into_layer<std::minus<>, false>);
    add("Mul", layer, fold_into_layer<std::multiplies<>, true>);
    add("Div", layer, fold_into_layer<std::divides<>, true>);
  }
  return rules;
}

Values computed_in_f32(Graph& graph, const Node& node) {
  const DType narrow = node.inputs[0]->type.dtype;
  if (!is_half(narrow)) return {};
  Values operands = node.inputs;
  for (Value*& operand : operands)
    if (operand && operand->type.dtype == narrow) operand = Term{&graph, operand}.cast(DType::f32).value;
  return {Term{&graph, graph.add(node.op, operands)}.cast(node.outputs[0]->type.dtype).value};
}

}  // namespace planish
