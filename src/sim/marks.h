#pragma once

#include <functional>

#include "ops/builder.h"

namespace planish::sim {

/// A place where a quantizer can go. No rewrite reaches across it, and no graph that runs holds one.
struct Mark {
  static constexpr std::string_view kName = "sim.Mark";
  static constexpr OpTraits kTraits{};
  /// Of the tensor, in the model's source.
  std::string tensor;

  void fields(auto visit) { visit("tensor", tensor); }
  TensorType infer(OperandTypes in) const { return {in[0]->dtype, in[0]->shape}; }
};

/// Shows its f32 operand to a function in every run, and gives it on.
struct Watch {
  static constexpr std::string_view kName = "sim.Watch";
  /// So that it is neither folded nor shared.
  static constexpr OpTraits kTraits{.is_random = true};
  std::function<void(const TensorView&)> see;

  TensorType infer(OperandTypes in) const { return {in[0]->dtype, in[0]->shape}; }
  void evaluate(Views in, Views out) const {
    see(in[0]);
    copy_elements(in[0], 0, out[0], 0, out[0].size());
  }
};

inline Term watched(Term x, std::function<void(const TensorView&)> see) {
  return x.cast(DType::f32).apply(Watch{std::move(see)}).cast(x.dtype());
}

inline bool can_be_rounded(DType dtype) { return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16; }

}  // namespace planish::sim
