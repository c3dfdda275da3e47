#pragma once

#include "ir/graph.h"
#include "ops/convolution.h"

namespace planish::cpu {

/// A Pool of images whose channels are their last axis.
struct ChannelsLastPool {
  static constexpr std::string_view kName = "cpu.Pool";
  static constexpr OpTraits kTraits{};
  Pool pool;

  void fields(auto visit) { pool.fields(visit); }
  TensorType infer(OperandTypes in) const;
};

TensorType with_channels_first(TensorType image);
TensorType with_channels_last(TensorType image);

/// Runs convolutions on channels-last images, and keeps that layout through the operators between them.
void keep_channels_last(Graph& graph);

}  // namespace planish::cpu
