#pragma once

#include "calib/block_walk.h"
#include "compress/step.h"

namespace planish::compression {

struct Cost {
  /// Of Linear and the convolutions, for one sample.
  double macs = 0;
  double parameters = 0;
};

/// A Linear or a convolution whose weight is a constant.
struct Layer {
  const Node* node;
  FilterShape shape;
  /// How often a sample uses each weight, and each of spatial SVD's first factor.
  double uses = 0;
  double column_uses = 0;
  /// Empty unless its channels can be pruned. The layers among them are also listed by their places.
  std::vector<const Node*> channel_makers;
  std::vector<size_t> feeders;
  /// The layer that has this one among its feeders.
  std::optional<size_t> reader;

  const Value& weight() const { return *node->inputs[1]; }
  bool suits(Method method) const;
  /// With only `outputs` of its own.
  Cost cost(Step step, int64_t outputs) const;
};

bool is_layer(const Node& node);

/// In the graph's order. Sizes that the graph leaves open are those of `batch`.
std::vector<Layer> find_layers(const Graph& model, const Sample& batch, Compute compute);

/// Of one layer, when each has its step.
Cost cost_in_plan(std::span<const Layer> layers, std::span<const Step> plan, size_t index);

/// Of the whole model as it is. Its parameters are all its floats.
Cost total_cost(const Graph& model, std::span<const Layer> layers);

}  // namespace planish::compression
