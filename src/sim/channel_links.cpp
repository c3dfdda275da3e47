#include "sim/channel_links.h"

#include "compiler/simplify.h"
#include "ops/attention.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish::sim {
namespace {

class LinkTracer {
 public:
  LinkTracer(const Node& maker, const MarkedModel& model)
      : model_(model), link_{&maker, maker.inputs[1]->constant->shape()[0]} {}

  std::optional<ChannelLink> trace() {
    reach(link_.maker->outputs[0], axes_between(0, link_.channels));
    for (size_t next = 0; next < order_.size();) {  // which grows meanwhile
      const Value& value = *order_[next++];
      if (!value.output_places.empty() ||
          !std::ranges::all_of(value.users, [&](const Node* user) { return follow(*user, value); }))
        return std::nullopt;
    }
    const auto is_consistent = [&](const Value* value) {
      const Node& node = *value->producer;
      const auto scaled =
          std::ranges::count_if(node.inputs, [&](const Value* input) { return channels_.contains(input); });
      return &node == link_.maker || scaled == (node.op.as<Where>() ? 2 : 1);
    };
    return !link_.readers.empty() && std::ranges::all_of(order_, is_consistent) ? std::optional(link_) : std::nullopt;
  }

 private:
  bool reach(const Value* value, Index channels) {
    if (channels_.emplace(value, std::move(channels)).second) order_.push_back(value);
    return true;
  }

  bool follow(const Node& node, const Value& value) {
    const Index& channels = channels_.at(&value);
    const bool is_image = link_.maker->op.as<Conv>() != nullptr;
    if (node.op.as<Linear>() || node.op.as<Conv>())
      return (node.op.as<Conv>() != nullptr) == is_image && read(node, value);
    const Activation* activation = node.op.as<Activation>();
    if (activation && activation->kind() == ActivationKind::relu) {
      link_.is_direct = link_.is_direct && value.users.size() == 1;
      link_.has_relu = true;
      return reach(node.outputs[0], channels);
    }
    link_.is_direct = false;
    if (node.op.name() == "Less")
      return node.inputs[0] == &value && scalar_in(node.inputs[1]) == 0;  // as in a leaky ReLU
    if (node.op.name() == Mul::kName || node.op.as<Where>())
      return node.outputs[0]->shape() == value.shape() && reach(node.outputs[0], channels);
    if (const Pool* pool = node.op.as<Pool>())
      return is_image && pool->function != "argmax" && reach(node.outputs[0], channels);
    const Attention* attention = node.op.as<Attention>();
    if (!attention || node.inputs[2] != &value || is_image) return false;
    const int64_t head = std::ssize(channels) / attention->kv_heads;
    Index repeated(*node.outputs[0]->shape().back().known());
    for (int64_t column = 0; column < std::ssize(repeated); ++column)
      repeated[column] = channels[column / (std::ssize(repeated) / attention->kv_heads) * head + column % head];
    return reach(node.outputs[0], repeated);
  }

  bool read(const Node& node, const Value& value) {
    const Value& weight = *node.inputs[1];
    if (node.inputs[0] != &value || !weight.constant || !model_.constants.contains(weight.name) ||
        !model_.constants.at(weight.name).product)
      return false;
    const Index& shape = weight.constant->shape();
    const Index& inputs = channels_.at(&value);
    ChannelLink::Reader reader{&node, Index(weight.constant->size() / shape[0]),
                               node.op.as<Conv>() ? node.op.as<Conv>()->groups : 1};
    for (int64_t column = 0; int64_t& channel : reader.channels) {
      channel = shape.size() == 2 ? inputs[column % inputs.size()] : column / (std::ssize(reader.channels) / shape[1]);
      ++column;
    }
    link_.readers.push_back(std::move(reader));
    return true;
  }

  const MarkedModel& model_;
  ChannelLink link_;
  std::map<const Value*, Index> channels_;  // for each of a value's own, the maker's
  std::vector<const Value*> order_;
};

}  // namespace

std::vector<ChannelLink> find_links(const Graph& graph, const MarkedModel& model) {
  const auto is_own = [&](const Value* operand) {
    if (!operand) return true;
    const auto held = model.constants.find(operand->name);
    return operand->constant && operand->users.size() == 1 &&
           (held == model.constants.end() ? operand->name.ends_with(".bias") : held->second.value->users.size() == 1);
  };
  std::vector<ChannelLink> links;
  for (const Node& node : graph.nodes()) {
    const bool makes = node.op.as<Linear>() || node.op.as<Conv>() || node.op.as<RmsNorm>() || node.op.as<LayerNorm>();
    if (!makes || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_own)) continue;
    if (std::optional<ChannelLink> link = LinkTracer(node, model).trace()) links.push_back(std::move(*link));
  }
  return links;
}

}  // namespace planish::sim
