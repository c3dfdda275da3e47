#include "compress/layers.h"

#include "compress/winnowing.h"
#include "ops/builder.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish::compression {
namespace {

FilterShape shape_of(const Node& node) {
  const EncodedTensor& weight = *node.inputs[1]->constant;
  FilterShape shape{.outputs = weight.shape()[0]};
  if (const Conv* conv = node.op.as<Conv>()) {
    shape.width = conv->window.kernel.back();
    shape.height = element_count(conv->window.kernel) / shape.width;
  }
  shape.channels = weight.size() / (shape.outputs * shape.height * shape.width);
  return shape;
}

void count_uses(const Graph& model, std::span<Layer> layers, const Sample& batch, Compute compute) {
  std::vector<Output> ends;
  for (const Layer& layer : layers)
    ends.insert(ends.end(), {{"in", layer.node->inputs[0]}, {"out", layer.node->outputs[0]}});
  Graph graph = model.slice({}, ends);
  for (size_t index = 0; Output & end : ends) end.value = Term{&graph, graph.outputs()[index++].value}.sizes().value;
  const std::vector<Tensor> sizes = run_once(graph.slice({}, ends), batch, compute.backend, compute.threads);
  const auto samples = static_cast<double>(batch[0].shape().empty() ? 1 : batch[0].shape()[0]);
  for (const Tensor* next = sizes.data(); Layer & layer : layers) {
    const std::span<const int64_t> in = next++->values<int64_t>();
    const std::span<const int64_t> out = next++->values<int64_t>();
    const int64_t places = element_count(layer.node->op.as<ConvTranspose>() ? in : out) / layer.shape.outputs;
    layer.uses = static_cast<double>(std::max<int64_t>(places, 1)) / samples;  // an idle expert is not free
    layer.column_uses = layer.uses * static_cast<double>(in.back()) / static_cast<double>(out.back());
  }
}

}  // namespace

bool is_layer(const Node& node) {
  return (node.op.as<Linear>() || node.op.as<Conv>() || node.op.as<ConvTranspose>()) && node.inputs[1]->constant &&
         node.inputs[1]->constant->size() > 0;
}

bool Layer::suits(Method method) const {
  if (method == Method::spatial_svd) return shape.height > 1 && shape.width > 1;
  return method != Method::channel_pruning || !channel_makers.empty();
}

Cost Layer::cost(Step step, int64_t outputs) const {
  int64_t first = 0;
  int64_t last_row = shape.columns();
  if (step.method == Method::weight_svd) std::tie(first, last_row) = std::pair{step.rank * shape.columns(), step.rank};
  if (step.method == Method::spatial_svd)
    std::tie(first, last_row) = std::pair{step.rank * shape.height * shape.channels, step.rank * shape.width};
  if (step.method == Method::channel_pruning) last_row = step.rank * shape.height * shape.width;
  const int64_t biases = node->inputs[2] || step.method != Method::none ? outputs : 0;
  return {static_cast<double>(first) * (step.method == Method::spatial_svd ? column_uses : uses) +
              static_cast<double>(outputs * last_row) * uses,
          static_cast<double>(first + outputs * last_row + biases)};
}

std::vector<Layer> find_layers(const Graph& model, const Sample& batch, Compute compute) {
  std::vector<Layer> layers;
  std::map<const Node*, size_t> places;
  for (const Node& node : model.nodes()) {
    if (!is_layer(node)) continue;
    const size_t place = places[&node] = layers.size();
    Layer& layer = layers.emplace_back(Layer{&node, shape_of(node)});
    if (const Conv* conv = node.op.as<Conv>(); conv ? conv->groups > 1 : !node.op.as<Linear>()) continue;
    layer.channel_makers = channel_makers(node).value_or(std::vector<const Node*>());
    for (const Node* maker : layer.channel_makers)
      if (is_layer(*maker)) layers[layer.feeders.emplace_back(places.at(maker))].reader = place;
  }
  if (!layers.empty()) count_uses(model, layers, batch, compute);
  return layers;
}

Cost cost_in_plan(std::span<const Layer> layers, std::span<const Step> plan, size_t index) {
  const Layer& layer = layers[index];
  const Step readers = layer.reader ? plan[*layer.reader] : Step{};
  return layer.cost(plan[index], readers.method == Method::channel_pruning ? readers.rank : layer.shape.outputs);
}

Cost total_cost(const Graph& model, std::span<const Layer> layers) {
  Cost total;
  for (const Layer& layer : layers) total.macs += layer.cost({}, layer.shape.outputs).macs;
  for (const Value* constant : model.constants())
    if (is_float(constant->type.dtype)) total.parameters += static_cast<double>(constant->constant->size());
  return total;
}

}  // namespace planish::compression
