#include "compress/winnowing.h"

#include <unordered_set>

#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish::compression {
namespace {

/// Those after the channels of a layer's input.
int64_t trailing_axes_of(const Node& layer) { return layer.op.as<Conv>() ? layer.inputs[0]->type.rank() - 2 : 0; }

/// Counted from the end, as operands are broadcast. 1 if it has no such axis.
Dim channels_of(const Value& value, int64_t trailing_axes) {
  return value.type.rank() > trailing_axes ? value.shape().end()[-1 - trailing_axes] : Dim(1);
}

bool is_float_constant(const Value* value) { return !value || (value->constant && !value->type.encoding.is_packed()); }

/// The operands through which the channels come, or nothing if the node cannot lose some.
std::optional<Values> channel_sources(const Node& node, const Node& layer) {
  const int64_t trailing_axes = trailing_axes_of(layer);
  const Dim channels = channels_of(*layer.inputs[0], trailing_axes);
  if (node.op.name() == layer.op.name()) {
    if (!is_float_constant(node.inputs[1]) || !is_float_constant(node.inputs[2])) return std::nullopt;
    const Conv* conv = node.op.as<Conv>();
    if (!conv || conv->groups == 1) return Values{};
    if (channels != conv->groups || channels_of(*node.inputs[0], trailing_axes) != channels) return std::nullopt;
    return Values{node.inputs[0]};
  }
  if (node.op.as<Activation>() || (node.op.as<Pool>() && trailing_axes > 0)) return Values{node.inputs[0]};
  // What activations, gates and unfolded batch norms are spelled with.
  constexpr std::array kOfSingleElements{"Abs",  "Add",         "Div",      "Erf", "Exp",  "Expm1",
                                         "Less", "LessOrEqual", "Max",      "Min", "Mul",  "Neg",
                                         "Relu", "Sigmoid",     "Softplus", "Sub", "Tanh", "Where"};
  if (!std::ranges::count(kOfSingleElements, node.op.name())) return std::nullopt;
  Values sources;
  for (Value* operand : node.inputs) {
    if (operand->constant) continue;
    if (channels_of(*operand, trailing_axes) != channels || operand->type.rank() != layer.inputs[0]->type.rank())
      return std::nullopt;
    sources.push_back(operand);
  }
  return sources;
}

Value* add_picked(Graph& graph, const Value& constant, int64_t axis, const Index& kept) {
  const bool is_plain = constant.type.encoding.is_plain();
  const Tensor& whole = constant.constant->codes();
  Index shape = whole.shape();
  const AxisSplit split(shape, axis);
  shape[axis] = std::ssize(kept);
  const Tensor part(whole.dtype(), shape);
  for (int64_t outer = 0, to = 0; outer < split.outer; ++outer)
    for (const int64_t channel : kept)
      copy_elements(TensorView(whole), (outer * split.length + channel) * split.inner, TensorView(part),
                    to++ * split.inner, split.inner);
  return graph.add_constant(constant.name, is_plain ? make_plain_constant(part) : make_constant(part));
}

}  // namespace

std::optional<std::vector<const Node*>> channel_makers(const Node& layer) {
  std::vector<const Node*> makers;
  std::unordered_set<const Node*> readers{&layer};
  std::unordered_set<const Node*> seen;
  for (Values pending{layer.inputs[0]}; !pending.empty();) {
    const Node* maker = pending.back()->producer;
    pending.pop_back();
    if (!maker) return std::nullopt;
    if (!seen.insert(maker).second) continue;
    const std::optional<Values> sources = channel_sources(*maker, layer);
    if (!sources) return std::nullopt;
    makers.push_back(maker);
    if (!sources->empty()) readers.insert(maker);
    pending.insert(pending.end(), sources->begin(), sources->end());
  }
  for (const Node* maker : makers) {
    const Value& made = *maker->outputs[0];
    if (!made.output_places.empty() ||
        !std::ranges::all_of(made.users, [&](const Node* user) { return readers.contains(user); }))
      return std::nullopt;
  }
  return makers;
}

Value* add_winnowed(Graph& graph, const Op& op, Values operands, const Node& layer, const Index& kept) {
  const int64_t trailing_axes = trailing_axes_of(layer);
  const bool is_layer = op.as<Conv>() || op.as<Linear>();
  for (Value*& operand : std::span(operands).subspan(is_layer)) {
    if (!operand || !operand->constant || (!is_layer && channels_of(*operand, trailing_axes) == 1)) continue;
    operand = add_picked(graph, *operand, is_layer ? 0 : operand->type.rank() - 1 - trailing_axes, kept);
  }
  const Conv* conv = op.as<Conv>();
  return graph.add(conv && conv->groups > 1 ? Conv{conv->window, std::ssize(kept)} : op, operands);
}

}  // namespace planish::compression
