// A node that is turned gives its result through a Transpose back. The next one to be turned reads past that, so the
// Transposes that stay are at the edges of a channels-last region.

#include "backends/cpu/channels_last.h"

#include <map>
#include <set>

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/plane.h"
#include "compiler/fixed_grids.h"
#include "ir/rewrite.h"
#include "ops/builder.h"

namespace planish::cpu {
namespace {

// Where an axis of an image lies once its channels are last.
int64_t turned_axis(int64_t axis, int64_t rank) {
  axis = checked_axis(axis, rank);
  return axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1;
}

Index order_back(int64_t rank) {
  Index perm;
  for (int64_t axis = 0; axis < rank; ++axis) perm.push_back(turned_axis(axis, rank));
  return perm;
}

// Null unless the value is a channels-last one turned back.
Value* before_turning_back(const Value* value) {
  const Transpose* step = value && value->producer ? value->producer->op.as<Transpose>() : nullptr;
  const bool turns_back = step && value->type.rank() >= 3 && step->perm == order_back(value->type.rank());
  return turns_back ? value->producer->inputs[0] : nullptr;
}

// Then a Reshape turns it. That cannot name an unknown length.
bool has_one_long_axis(const Shape& image) {
  return !has_unknown(image) && std::count(image.begin() + 1, image.end(), Dim(1)) + 2 >= std::ssize(image);
}

class ChannelTurner {
 public:
  explicit ChannelTurner(Graph& graph) : graph_(graph) {}

  Values replacement(const Node& node) {
    if (node.op.as<Conv>() || node.op.as<FusedConv>()) return convolution(node);
    const auto is_turned = [&](Value* value) {
      return turned_back_.contains(value) && value->type.rank() == node.outputs[0]->type.rank();
    };
    if (std::ranges::none_of(node.inputs, is_turned)) return {};
    const int64_t rank = node.outputs[0]->type.rank();
    if (has_f32_loop(node.op.name()) || node.op.as<Activation>()) return back(graph_.add(node.op, all_turned(node)));
    if (const Concat* concat = node.op.as<Concat>())
      return back(graph_.add(Concat{turned_axis(concat->axis, rank)}, all_turned(node)));
    if (!is_turned(node.inputs[0])) return {};
    const Term x{&graph_, before_turning_back(node.inputs[0])};
    if (grid_of_activation(*node.outputs[0]))
      return back(graph_.add(node.op, {x.value, node.inputs[1], node.inputs[2]}));
    if (node.op.as<Pool>() && is_dense_pool(node)) return back(x.apply(ChannelsLastPool{*node.op.as<Pool>()}).value);
    if (const Transpose* step = node.op.as<Transpose>()) return {x.transpose(turned_axes(step->perm, rank)).value};
    if (!node.op.as<Reduce>() || !node.inputs[1]->constant || node.inputs[1]->constant->size() == 0) return {};
    const std::span axes = node.inputs[1]->constant->codes().values<int64_t>();
    return back(x.apply(node.op, x.integers(turned_axes({axes.begin(), axes.end()}, rank))).value);
  }

 private:
  static Index turned_axes(Index axes, int64_t rank) {
    for (int64_t& axis : axes) axis = turned_axis(axis, rank);
    return axes;
  }

  Values convolution(const Node& node) {
    FusedConv op = FusedConv::of(node);
    const bool filters = filters_channels(node);
    if (op.channels_last || !(filters || multiplies_patches(node))) return {};
    op.channels_last = 1;
    Values operands = node.inputs;
    operands.resize(FusedConv::kZeroPoint + 1);
    operands[FusedConv::kInput] = turned(operands[FusedConv::kInput], node.outputs[0]->type.rank());
    return back(graph_.add(op, operands));
  }

  Values all_turned(const Node& node) {
    Values operands;
    for (Value* operand : node.inputs) operands.push_back(turned(operand, node.outputs[0]->type.rank()));
    return operands;
  }

  Value* turned(Value* value, int64_t rank) {
    if (value->type.rank() < rank && product(value->shape()) == 1) return value;
    if (value->type.rank() == rank && before_turning_back(value)) return before_turning_back(value);
    Value*& known = turned_[{value, rank}];
    if (known && (known->producer || known->constant)) return known;
    Term x{&graph_, value};
    if (x.rank() < rank) x = x.unsqueeze(axes_between(0, rank - x.rank()));
    return known =
               (has_one_long_axis(x.shape()) ? x.reshape(with_channels_last(x.value->type).shape) : x.move_axis(1, -1))
                   .value;
  }

  Values back(Value* value) {
    const Term x{&graph_, value};
    if (has_one_long_axis(x.shape())) return {x.reshape(with_channels_first(value->type).shape).value};
    return {*turned_back_.insert(x.move_axis(-1, 1).value).first};
  }

  Graph& graph_;
  std::map<std::pair<const Value*, int64_t>, Value*> turned_;
  std::set<Value*> turned_back_;
};

}  // namespace

TensorType with_channels_first(TensorType image) {
  std::rotate(image.shape.begin() + 1, image.shape.end() - 1, image.shape.end());
  return {image.dtype, image.shape};
}

TensorType with_channels_last(TensorType image) {
  std::rotate(image.shape.begin() + 1, image.shape.begin() + 2, image.shape.end());
  return {image.dtype, image.shape};
}

TensorType ChannelsLastPool::infer(OperandTypes in) const {
  const TensorType x = with_channels_first(*in[0]);
  return with_channels_last(pool.infer(std::array{&x}));
}

void keep_channels_last(Graph& graph) {
  const auto is_conv = [](const Node& node) { return node.op.as<Conv>() || node.op.as<FusedConv>(); };
  if (std::ranges::none_of(graph.nodes(), is_conv)) return;
  ChannelTurner turner(graph);
  rewrite_nodes(graph, [&](const Node& node) { return turner.replacement(node); });
}

}  // namespace planish::cpu
