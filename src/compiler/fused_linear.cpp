#include "compiler/fused_linear.h"

#include "compiler/fixed_grids.h"
#include "compiler/padding.h"
#include "ir/rewrite.h"
#include "ops/elementwise.h"
#include "ops/quantization.h"

namespace planish {
namespace {

bool can_join(const Node& node, const Value* input, const LinearAbilities& abilities) {
  const auto is_fixed = [](const Value* value) { return !value || !value->producer; };
  return node.op.as<Linear>() && node.inputs[0] == input && abilities.holds(*node.inputs[1]) &&
         is_fixed(node.inputs[1]) && is_fixed(node.inputs[2]);
}

// The first Linear to read a value takes the later ones with it.
Values merge_siblings(Graph& graph, Node& node, const LinearAbilities& abilities) {
  const bool is_unused = node.outputs[0]->users.empty() && !graph.is_output(node.outputs[0]);
  if (!node.op.as<Linear>() || !abilities.holds(*node.inputs[1]) || is_unused) return {};
  const FusedLinear op{abilities.backend};
  std::vector<Node*> members{&node};
  Values operands(FusedLinear::kFirstWeight);
  operands[FusedLinear::kInput] = node.inputs[0];
  operands.insert(operands.end(), {node.inputs[1], node.inputs[2]});
  for (Node* user : node.inputs[0]->users) {
    if (std::ranges::count(members, user) || !can_join(*user, node.inputs[0], abilities)) continue;
    operands.insert(operands.end(), {user->inputs[1], user->inputs[2]});
    if (abilities.runs(op, operands))
      members.push_back(user);
    else
      operands.resize(operands.size() - 2);
  }
  const Values results = graph.add_node(op, operands);
  for (size_t index = 1; index < members.size(); ++index) graph.replace(members[index]->outputs[0], results[index]);
  return {results[0]};
}

// The matched FusedLinear, to be changed and added again.
struct LinearDraft {
  Graph& graph;
  const LinearAbilities& abilities;
  FusedLinear op;
  Values operands;

  // A step can join at the front only if no step that runs before it has joined already.
  bool starts_after_norm() const { return !operands[FusedLinear::kNormGain]; }
  bool starts_after_scale() const { return starts_after_norm() && !operands[FusedLinear::kChannelScale]; }
  bool starts_after_rotation() const { return starts_after_scale() && op.rotation_block == 0; }
  bool ends_before_activation() const { return op.activation.empty() && !operands[FusedLinear::kResidual]; }
  size_t products() const { return (operands.size() - FusedLinear::kFirstWeight) / 2; }

  Values add() const {
    return op.backend == abilities.backend && abilities.runs(op, operands) ? graph.add_node(op, operands) : Values{};
  }
  Values add_reading(Value* input) {
    operands[FusedLinear::kInput] = input;
    return add();
  }
};

Pattern linear_after(Pattern step) { return op_node<FusedLinear>("linear", {std::move(step)}); }

Values take_kept_rows(LinearDraft draft, const Match& match) {
  if (!draft.starts_after_rotation() || !draft.op.input_encoding.is_plain() || draft.operands[FusedLinear::kKeptRows])
    return {};
  draft.operands[FusedLinear::kKeptRows] = match["kept"];
  return draft.add_reading(match["x"]);
}

Values with_encode(LinearDraft& draft, const Node& encode, Value* input) {
  if (!draft.starts_after_rotation() || !draft.op.input_encoding.is_plain()) return {};
  const Values& step = encode.inputs;
  draft.operands[FusedLinear::kEncodeScale] = step[Encode::kScale];
  draft.operands[FusedLinear::kEncodeZeroPoint] = step[Encode::kZeroPoint];
  draft.op.input_encoding = encode.op.as<Encode>()->encoding;
  for (const Value* given : std::span(step).subspan(Encode::kScale))
    if (given && product(given->shape()) != 1) return {};
  return draft.add_reading(input);
}

Values take_encode(LinearDraft draft, const Match& match) { return with_encode(draft, match.node("step"), match["x"]); }

// An Encode that others read stays. Rounding its result again changes nothing, and gives the codes.
Values repeat_encode(LinearDraft draft, const Match& match) {
  return grid_of_activation(*match["x"]) ? with_encode(draft, *match["x"]->producer, match["x"]) : Values{};
}

Values take_rotation(LinearDraft draft, const Match& match) {
  if (!draft.starts_after_rotation()) return {};
  draft.op.rotation_block = match.op<Rotate>("step").block;
  return draft.add_reading(match["x"]);
}

Values take_channel_scale(LinearDraft draft, const Match& match) {
  const Shape& shape = match.node("step").outputs[0]->shape();
  if (!draft.starts_after_scale() || match["x"]->shape() != shape || match["scale"]->shape() != Shape{shape.back()})
    return {};
  draft.operands[FusedLinear::kChannelScale] = match["scale"];
  return draft.add_reading(match["x"]);
}

template <class Norm>
Values take_norm(LinearDraft draft, const Match& match) {
  if (!draft.starts_after_norm()) return {};
  draft.op.norm_centres = std::is_same_v<Norm, LayerNorm>;
  draft.op.norm_epsilon = match.op<Norm>("step").epsilon;
  const Values& inputs = match.node("step").inputs;
  std::copy(inputs.begin(), inputs.end(), draft.operands.begin());
  return draft.add();
}

Values take_activation(LinearDraft draft, const Match& match) {
  if (!draft.ends_before_activation() || draft.products() != 1) return {};
  draft.op.activation = match.op<Activation>("step").function;
  return draft.add();
}

Values take_gate(LinearDraft draft, const Match& match) {
  const Values& results = match.node("linear").outputs;
  if (!draft.ends_before_activation() || draft.products() != 2 || results[0]->type != results[1]->type) return {};
  if (match.node("step").inputs[0] != results[0])
    std::rotate(draft.operands.end() - 4, draft.operands.end() - 2, draft.operands.end());
  draft.op.activation = match.op<Activation>("step").function;
  draft.op.gated = 1;
  return draft.add();
}

Values take_residual(LinearDraft draft, const Match& match) {
  const Values& results = match.node("linear").outputs;
  Value* other = match["other"];
  if (draft.operands[FusedLinear::kResidual] || results.size() != 1 || other == results[0] || other->constant ||
      other->shape() != results[0]->shape())
    return {};
  draft.operands[FusedLinear::kResidual] = other;
  return draft.add();
}

Pattern gate_pattern(size_t gate) {
  return op_node<Mul>("root", {op_node<Activation>("step", {op_node<FusedLinear>("linear", {}, gate)}),
                               op_node<FusedLinear>("linear", {}, 1 - gate)});
}

}  // namespace

Types FusedLinear::infer(OperandTypes in) const {
  Types types;
  for (size_t index = kFirstWeight; index < in.size(); index += gated ? 4 : 2)
    types.push_back(Linear{}.infer(std::array{in[kInput], in[index], in[index + 1]}));
  return types;
}

void fuse_linears(Graph& graph, const LinearAbilities& abilities) {
  rewrite_nodes(graph, [&](Node& node) { return merge_siblings(graph, node, abilities); });
  const auto on_draft = [&](Values (*take)(LinearDraft, const Match&)) {
    return [&abilities, take](const Match& match) {
      return take({*match.graph, abilities, match.op<FusedLinear>("linear"), match.node("linear").inputs}, match);
    };
  };
  const Pattern x = any_value("x");
  rewrite(graph,
          {
              {linear_after(op_node<KeepRows>("step", {x, any_value("kept")})), on_draft(take_kept_rows)},
              {linear_after(op_node<Encode>("step", {x})), on_draft(take_encode)},
              {linear_after(x), on_draft(repeat_encode)},
              {linear_after(op_node<Rotate>("step", {x})), on_draft(take_rotation)},
              {linear_after(op_node<Mul>("step", {x, any_value("scale")})), on_draft(take_channel_scale)},
              {linear_after(op_node<RmsNorm>("step")), on_draft(take_norm<RmsNorm>)},
              {linear_after(op_node<LayerNorm>("step")), on_draft(take_norm<LayerNorm>)},
              {op_node<Activation>("step", {op_node<FusedLinear>("linear")}), on_draft(take_activation)},
              {gate_pattern(0), on_draft(take_gate)},
              {gate_pattern(1), on_draft(take_gate)},
              {op_node<Add>("root", {op_node<FusedLinear>("linear"), any_value("other")}), on_draft(take_residual)},
          });
}

}  // namespace planish
