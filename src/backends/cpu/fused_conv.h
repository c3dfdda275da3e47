#pragma once

#include "ir/graph.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish::cpu {

/// A Conv in f32, then an optional residual of the result's shape, and then an optional activation.
struct FusedConv {
  static constexpr std::string_view kName = "cpu.Conv";
  enum Operand { kResidual = 3 };
  static constexpr OpTraits kTraits{.required = 2, .optional = 2};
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

void fuse_convolutions(Graph& graph);

}  // namespace planish::cpu
