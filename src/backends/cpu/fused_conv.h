#pragma once

#include "ir/graph.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish::cpu {

/// A Conv with the work around it. In order: a scale for each channel, rounding to int8, the product, bias, a residual
/// of the result's shape, activation. The first two need the weight to be a matrix. All but the product are optional.
struct FusedConv {
  static constexpr std::string_view kName = "cpu.Conv";
  /// The scale and the zero point are Encode's, and have one element or one for each image.
  enum Operand { kInput, kWeight, kBias, kResidual, kChannelScale, kScale, kZeroPoint };
  static constexpr OpTraits kTraits{.required = 2, .optional = 5};
  Conv conv;
  std::string activation;

  /// For a Conv too.
  static FusedConv of(const Node& node);
  static const float* residual_in(Views operands) {
    return operands.size() > kResidual ? operands[kResidual].as<float>() : nullptr;
  }
  ActivationKind activation_kind() const {
    return activation.empty() ? ActivationKind::identity : Activation{activation}.kind();
  }
  void fields(auto visit) {
    conv.fields(visit);
    visit("activation", activation);
  }
  TensorType infer(OperandTypes in) const;
};

/// Whether the weight of a Conv or a FusedConv is a matrix that the CPU has loops for.
bool multiplies_patches(const Node& node);

void fuse_convolutions(Graph& graph);

}  // namespace planish::cpu
