#pragma once

#include "sim/simulation.h"

namespace planish::sim {

/// Channels that one layer makes and only some products read, through nodes that let a positive factor pass. Dividing a
/// channel where it is made, and multiplying it where it is read, changes nothing.
struct ChannelLink {
  struct Reader {
    const Node* product;
    /// For each column of the weight as [outputs, rest], the channel that it multiplies within its group.
    Index channels;
    int64_t groups = 1;
  };

  /// A product, or a norm, whose second operand has a row for each channel.
  const Node* maker;
  int64_t channels = 0;
  std::vector<Reader> readers;
  /// Whether nothing, or one ReLU, lies between.
  bool is_direct = true;
  bool has_relu = false;

  /// Calls `body(element, channel)` for each weight of a reader.
  template <class Body>
  void for_each_weight(const Reader& reader, const Body& body) const {
    const int64_t rows = reader.product->inputs[1]->constant->shape()[0];
    for (int64_t row = 0, element = 0; row < rows; ++row)
      for (const int64_t first = row / (rows / reader.groups) * (channels / reader.groups);
           const int64_t channel : reader.channels)
        body(element++, first + channel);
  }
};

/// In Simulation::exact(), or a slice of it.
std::vector<ChannelLink> find_links(const Graph& graph, const MarkedModel& model);

}  // namespace planish::sim
