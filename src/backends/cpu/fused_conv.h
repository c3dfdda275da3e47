#pragma once

#include "backends/cpu/isa.h"
#include "ir/graph.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish::cpu {

/// A Conv with the work around it. In order: a scale for each channel, rounding to int8, the product, bias, a residual
/// of the result's shape, activation, bounds. The first two need the weight to be a matrix, and bounds need the
/// channels to be last. All but the product are optional.
struct FusedConv {
  static constexpr std::string_view kName = "cpu.Conv";
  /// The scale and the zero point are Encode's, and have one element or one for each image. An input of u8 is
  /// codes already, each 128 above the signed one.
  enum Operand { kInput, kWeight, kBias, kResidual, kChannelScale, kScale, kZeroPoint };
  static constexpr OpTraits kTraits{.required = 2, .optional = 5, .is_product = true};
  Conv conv;
  std::string activation;
  Bounds bounds;
  /// Of the input, the residual and the result.
  int64_t channels_last = 0;

  /// For a Conv too.
  static FusedConv of(const Node& node);
  static const float* residual_in(Views operands) {
    return operands.size() > kResidual ? operands[kResidual].as<float>() : nullptr;
  }
  ActivationKind activation_kind() const {
    return activation.empty() ? ActivationKind::identity : Activation{activation}.kind();
  }
  Finish finish() const { return {.activation = activation_kind(), .bounds = bounds}; }
  void fields(auto visit) {
    conv.fields(visit);
    visit("activation", activation);
    visit("lowest", bounds.lowest);
    visit("highest", bounds.highest);
    visit("channels_last", channels_last);
  }
  TensorType infer(OperandTypes in) const;
};

/// A FusedConv that multiplies patches, and one that filters each channel of its result, which is then never whole in
/// memory. Both are over channels-last images with two axes, and have no residual.
struct FilteredConv {
  static constexpr std::string_view kName = "cpu.FilteredConv";
  /// After those of the first.
  enum Operand { kFilter = FusedConv::kZeroPoint + 1, kFilterBias };
  static constexpr OpTraits kTraits{.required = 2, .optional = kFilterBias - 1, .is_product = true};
  FusedConv first;
  FusedConv filter;

  void fields(auto visit) {
    first.fields(visit);
    filter.fields([&](const char* key, auto& field) { visit((std::string("filter_") + key).c_str(), field); });
  }
  TensorType infer(OperandTypes in) const;
};

/// Whether a FusedConv is faster by Winograd's method.
bool suits_winograd(const Node& node);

/// For a Conv or a FusedConv: whether it has one group, and a weight that a WeightMatrix can hold.
bool multiplies_patches(const Node& node);
/// Likewise: whether it has a constant filter for each channel, and channels enough to fill a vector.
bool filters_channels(const Node& node);

void fuse_convolutions(Graph& graph);

}  // namespace planish::cpu
