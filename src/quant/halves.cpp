#include "quant/halves.h"

#include <cmath>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "convert/onnx/export/lowering.h"
#include "convert/onnx/export/products.h"
#include "ir/rewrite.h"
#include "ops/attention.h"
#include "ops/convolution.h"
#include "quant/activation_ranges.h"
#include "quant/sites.h"
#include "quant/statistics.h"

namespace planish {
namespace {

// Other inputs than the samples get a factor of 4. Under the lower bound, most of a tensor would be subnormal.
constexpr float kLargestSafePeak = 65504.0F / 4;
constexpr float kSmallestSafePeak = 0x1p-10F;

bool is_layer(const Node& node) {
  return node.op.as<Linear>() || node.op.as<Conv>() || node.op.as<ConvTranspose>() || node.op.as<MatMul>() ||
         node.op.as<LayerNorm>() || weight_of(node);
}

// What is as sound in f16 as its operands and its result are.
bool may_follow_in_halves(const Node& node) {
  static const std::set<std::string_view> names{"Add",       "Concat", "Erf",       "Expand",    "Gather",  "Max",
                                                "Min",       "Neg",    "Pad",       "Pool",      "Relu",    "Reshape",
                                                "ReshapeAs", "Shape",  "Sigmoid",   "Slice",     "Softmax", "Squeeze",
                                                "Sub",       "Tanh",   "Transpose", "Unsqueeze", "Where"};
  if (node.op.name() == Mul::kName) return node.inputs[0] != node.inputs[1];
  if (node.op.name() == "Div") return node.inputs[1]->constant != nullptr;
  return names.contains(node.op.name());
}

bool is_f32(const Value* value) { return value && value->type.dtype == DType::f32; }

// An angle or an index needs its last digits, however large it is. So do the steps to it from the nearest weight.
std::unordered_set<const Node*> nodes_that_need_precision(const Graph& graph) {
  static const std::set<std::string_view> kUsers{"Ceil", "Cos", "Floor", "Fmod", "Mod", "Round", "Sin", "Tan"};
  std::unordered_set<const Node*> nodes;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const DType result = node.outputs[0]->type.dtype;
    const bool makes_index = node.op.as<Cast>() && !is_float(result) && result != DType::boolean;
    const bool passes_on =
        kUsers.contains(node.op.name()) || makes_index || (nodes.contains(&node) && !weight_of(node));
    for (const Value* input : node.inputs)
      if (passes_on && is_f32(input) && input->producer) nodes.insert(input->producer);
  }
  return nodes;
}

// MatMulNBits has a kernel in f16. Other codes, and a convolution's matrix, are decoded to f32.
bool has_form_in_halves(const Node& node) {
  const Value* weight = weight_of(node);
  if (weight && node.op.as<Conv>()) return false;
  return !weight || !weight->type.encoding.is_packed() || (node.op.as<Linear>() && onnx::is_in_nibble_blocks(*weight));
}

class HalfChoice {
 public:
  HalfChoice(const Graph& graph, const std::vector<Sample>& samples, Compute compute) {
    Values computed;
    std::ranges::copy_if(graph.inputs(), std::back_inserter(computed), is_f32);
    for (const Node& node : graph.nodes()) std::ranges::copy_if(node.outputs, std::back_inserter(computed), is_f32);
    const std::vector<ActivationRange> ranges = observe_ranges(graph, computed, samples, compute);
    for (size_t index = 0; index < computed.size(); ++index)
      peaks_[computed[index]] = std::max(-ranges[index].low, ranges[index].high);
    for (const Value* value : graph.constants())
      if (is_f32(value)) peaks_[value] = largest_magnitude(*value->constant, compute.threads);
  }

  /// Offer the nodes in order.
  bool accepts(const Node& node) {
    const auto any_input = [&](const auto& set) {
      return std::ranges::any_of(node.inputs, [&](const Value* input) { return set.contains(input); });
    };
    // A mask is huge only where the samples had padding, and stays so until a softmax.
    const bool is_huge = any_input(huge_) || std::ranges::any_of(node.inputs, [&](const Value* input) {
                           return is_f32(input) && !(peaks_.at(input) <= kLargestSafePeak);
                         });
    if (is_huge && !is_layer(node) && !node.op.as<Softmax>() && is_f32(node.outputs[0])) huge_.insert(node.outputs[0]);
    const bool wants = is_layer(node) ? is_f32(node.outputs[0]) : may_follow_in_halves(node) && any_input(halved_);
    const auto all_fit = [&](const Values& values) {
      return std::ranges::all_of(values, [&](const Value* value) { return !is_f32(value) || fits(*value); });
    };
    const bool is_safe = !is_huge && all_fit(node.inputs) && all_fit(node.outputs);
    kept_layers += wants && is_layer(node) && !is_safe;
    if (wants && is_safe && is_f32(node.outputs[0])) halved_.insert(node.outputs[0]);
    return wants && is_safe;
  }

  // A bias may be next to nothing, and then counts for nothing.
  bool fits(const Value& value) const {
    const float peak = peaks_.at(&value);
    return peak <= kLargestSafePeak &&
           (peak >= kSmallestSafePeak || peak == 0 || (value.constant && value.type.rank() == 1));
  }

  int64_t kept_layers = 0;

 private:
  std::unordered_map<const Value*, float> peaks_;
  std::unordered_set<const Value*> huge_;
  std::unordered_set<const Value*> halved_;
};

class HalfRewriter {
 public:
  explicit HalfRewriter(Graph& graph) : graph_(graph) {}

  Values in_halves(const Node& node) {
    Values operands;
    for (Value* input : node.inputs) operands.push_back(is_f32(input) ? half_of(input) : input);
    const LayerNorm* norm = node.op.as<LayerNorm>();
    const Op op = node.op.as<Linear>() ? Op(onnx::TypedLinear{}) : norm ? Op(onnx::HalfLayerNorm{*norm}) : node.op;
    return {Term{&graph_, graph_.add(op, operands)}.cast(node.outputs[0]->type.dtype).value};
  }

  /// A layer in f32 still stores its weight in f16.
  void narrow_weight(Node& node, size_t operand) {
    const Graph::InsertionPoint here(graph_, node);
    graph_.set_operand(node, operand, Term{&graph_, half_of(node.inputs[operand])}.cast(DType::f32).value);
  }

 private:
  Value* half_of(Value* value) {
    if (value->constant && value->type.encoding.is_packed()) return value;
    if (const Node* maker = value->producer;
        maker && maker->op.as<Cast>() && maker->inputs[0]->type.dtype == DType::f16)
      return maker->inputs[0];
    Value*& half = halves_[value];
    if (half) return half;
    if (!value->constant) return half = Term{&graph_, value}.cast(DType::f16).value;
    half = graph_.add_constant(value->name, make_plain_constant(converted(value->constant->codes(), DType::f16)));
    value->constant->release();
    return half;
  }

  Graph& graph_;
  std::unordered_map<const Value*, Value*> halves_;
};

}  // namespace

int64_t compute_in_halves(Graph& graph, const std::vector<Sample>& samples, const std::vector<std::string>& exclude,
                          Compute compute) {
  rewrite_nodes(graph, [&](const Node& node) {
    return node.op.as<Activation>() || node.op.as<Rope>() ? onnx::lowered_node(graph, node, onnx::kDefaultOpset)
                                                          : Values{};
  });
  HalfChoice choice(graph, samples, compute);
  const auto is_excluded = [&](const Value* input) {
    return input && input->constant && input->type.rank() > 1 &&
           std::ranges::any_of(exclude, [&](const std::string& pattern) { return name_holds(*input, pattern); });
  };
  const std::unordered_set<const Node*> precise = nodes_that_need_precision(graph);

  HalfRewriter rewriter(graph);
  std::unordered_set<const Node*> chosen;
  std::vector<std::pair<Node*, size_t>> weights_of_others;
  for (Node& node : graph.nodes()) {
    if (!has_form_in_halves(node) || precise.contains(&node) || std::ranges::any_of(node.inputs, is_excluded)) continue;
    if (choice.accepts(node))
      chosen.insert(&node);
    else if (const Value* weight = weight_of(node);
             weight && !weight->type.encoding.is_packed() && choice.fits(*weight))
      weights_of_others.emplace_back(&node, node.op.traits().weight);
  }
  for (const auto& [node, operand] : weights_of_others) rewriter.narrow_weight(*node, operand);
  rewrite_nodes(graph, [&](const Node& node) { return chosen.erase(&node) ? rewriter.in_halves(node) : Values{}; });
  return choice.kept_layers;
}

}  // namespace planish
