#include "backends/cpu/dense_attention.h"

#include <cmath>

#include "compiler/simplify.h"
#include "ir/rewrite.h"
#include "ops/builder.h"

namespace planish::cpu {
namespace {

constexpr int kMaxMasks = 4;
constexpr int kMaxStepsPeeled = 8;

Index followed_by(const Index& first, const Index& second) {
  Index both;
  for (const int64_t axis : second) both.push_back(first[axis]);
  return both;
}

// If the value is another times a moderate number, it becomes the other, and `scale` takes the number.
bool peel_scale(Value*& value, float& scale) {
  const Node* node = value->producer;
  const bool divides = node && node->op.name() == "Div";
  if (!divides && (!node || node->op.name() != Mul::kName)) return false;
  const size_t side = !divides && scalar_in(node->inputs[0]) ? 0 : 1;
  const std::optional<float> number = scalar_in(node->inputs[side]);
  if (!number || node->inputs[1 - side]->type != value->type) return false;
  const float joined = divides ? scale / *number : scale * *number;
  const bool is_moderate = std::abs(joined) > 1e-6F && std::abs(joined) < 1e6F;
  if (!is_moderate) return false;
  scale = joined;
  value = node->inputs[1 - side];
  return true;
}

// Goes back through transposes and, if there is a `scale` to take them, through factors.
Index peel_operand(Value*& value, float* scale) {
  Index perm = axes_between(0, value->type.rank());
  for (int step = 0; step < kMaxStepsPeeled && value->producer; ++step) {
    if (const Transpose* transpose = value->producer->op.as<Transpose>()) {
      perm = followed_by(transpose->perm, perm);
      value = value->producer->inputs[0];
    } else if (!scale || !peel_scale(value, *scale)) {
      break;
    }
  }
  return perm;
}

/// The way from a product to the scores, which may hold any masks in any order.
struct Scores {
  const Node* product = nullptr;
  float scale = 1;
  Index masks;
  Values mask_operands;
};

std::optional<Scores> trace_scores(const Graph& graph, Value* value, int masks_left) {
  const auto is_private = [&](const Value* made) {
    return made->producer && made->users.size() == 1 && !graph.is_output(made);
  };
  if (!is_private(value)) return std::nullopt;
  Scores scores;
  Value* unscaled = value;
  while (is_private(unscaled) && peel_scale(unscaled, scores.scale)) continue;
  if (is_private(unscaled) && unscaled->producer->op.as<MatMul>()) {
    scores.product = unscaled->producer;
    return scores;
  }

  const Values& in = value->producer->inputs;
  const bool chooses = value->producer->op.as<Where>() != nullptr;
  if (masks_left == 0 || (!chooses && value->producer->op.name() != Add::kName)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    Value* other = in[chooses + 1 - side];
    if (chooses && !scalar_in(other)) continue;
    std::optional<Scores> before = trace_scores(graph, in[chooses + side], masks_left - 1);
    if (!before) continue;
    before->masks.push_back(!chooses    ? DenseAttention::kAdded
                            : side == 0 ? DenseAttention::kKeepsWhereTrue
                                        : DenseAttention::kKeepsWhereFalse);
    before->mask_operands.insert(before->mask_operands.end(), {chooses ? in[0] : other, chooses ? other : nullptr});
    return before;
  }
  return std::nullopt;
}

Values make_attention(const Match& match) {
  const int64_t rank = match["scores"]->type.rank();
  const bool clears_nan = match.values.contains("zero");
  if (match["scores"]->type.dtype != DType::f32 || checked_axis(match.op<Softmax>("softmax").axis, rank) != rank - 1 ||
      (clears_nan && (scalar_in(match["zero"]) != 0 || match["zero"]->type.rank() > rank)))
    return {};
  const std::optional<Scores> scores = trace_scores(*match.graph, match["scores"], kMaxMasks);
  if (!scores) return {};
  Values operands{scores->product->inputs[0], scores->product->inputs[1], match["v"]};
  operands.insert(operands.end(), scores->mask_operands.begin(), scores->mask_operands.end());
  DenseAttention op{.scale = scores->scale, .masks = scores->masks, .clears_nan = clears_nan};
  op.query_perm = peel_operand(operands[DenseAttention::kQueries], &op.scale);
  op.key_perm = peel_operand(operands[DenseAttention::kKeys], &op.scale);
  op.value_perm = peel_operand(operands[DenseAttention::kValues], nullptr);
  op.result_perm = axes_between(0, match.node("root").outputs[0]->type.rank());
  return match.graph->add_node(op, operands);
}

Values take_transpose(const Match& match) {
  DenseAttention op = match.op<DenseAttention>("attention");
  op.result_perm = followed_by(op.result_perm, match.op<Transpose>("root").perm);
  return match.graph->add_node(op, match.node("attention").inputs);
}

}  // namespace

TensorType DenseAttention::infer(OperandTypes in) const {
  const auto transposed = [](const Index& perm, const TensorType& type) {
    return Transpose{perm}.infer(std::array{&type});
  };
  const auto times = [](const TensorType& a, const TensorType& b) { return MatMul{}.infer(std::array{&a, &b}); };
  TensorType scores = times(transposed(query_perm, *in[kQueries]), transposed(key_perm, *in[kKeys]));
  for (const TensorType* mask : in.subspan(kFirstMask))
    if (mask) scores.shape = broadcast(scores.shape, mask->shape);
  return transposed(result_perm, times(scores, transposed(value_perm, *in[kValues])));
}

void fuse_attention(Graph& graph) {
  const Pattern weights = op_node<Softmax>("softmax", {any_value("scores")});
  const Pattern cleared = op_node<Where>("cleared", {{"is_nan", "IsNaN", {weights}}, any_value("zero"), weights});
  rewrite(graph, {{op_node<MatMul>("root", {weights, any_value("v")}), make_attention},
                  {op_node<MatMul>("root", {cleared, any_value("v")}), make_attention},
                  {op_node<Transpose>("root", {op_node<DenseAttention>("attention")}), take_transpose}});
}

}  // namespace planish::cpu
