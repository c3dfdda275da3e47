#pragma once

#include <functional>

#include "ir/graph.h"
#include "ops/layers.h"

namespace planish {

/// Linear nodes that read one input, with the row-wise work before and after them. In order: norm, a scale for each
/// channel, rotation, rounding to int8, KeepRows, the products, bias, activation, gating, residual. Each is optional.
struct FusedLinear {
  static constexpr std::string_view kName = "FusedLinear";
  /// Then a weight and an optional bias for each product.
  enum Operand {
    kInput,
    kNormGain,
    kNormBias,
    kChannelScale,
    kEncodeScale,
    kEncodeZeroPoint,
    kKeptRows,
    kResidual,
    kFirstWeight
  };
  static constexpr OpTraits kTraits{.optional = kFirstWeight - 1, .variadic = true, .is_product = true};

  /// Whose kernel it was fused for.
  std::string backend;
  int64_t norm_centres = 0;
  float norm_epsilon = 0;
  int64_t rotation_block = 0;
  Encoding input_encoding;
  std::string activation;
  /// Whether the one result is the first product's activation times the second product.
  int64_t gated = 0;

  void fields(auto visit) {
    visit("backend", backend);
    visit("norm_centres", norm_centres);
    visit("norm_epsilon", norm_epsilon);
    visit("rotation_block", rotation_block);
    visit("input_encoding", input_encoding);
    visit("activation", activation);
    visit("gated", gated);
  }
  bool scales_by_group() const { return input_encoding == Encoding::int8_activations_by_group(); }
  Types infer(OperandTypes in) const;
};

/// What one back end's kernel takes.
struct LinearAbilities {
  std::string backend;
  /// Whether it multiplies by that weight at all.
  std::function<bool(const Value& weight)> holds;
  std::function<bool(const FusedLinear& op, const Values& operands)> runs;
};

/// Turns every Linear whose weight the back end holds into a FusedLinear, and draws its neighbours in.
void fuse_linears(Graph& graph, const LinearAbilities& abilities);

}  // namespace planish
