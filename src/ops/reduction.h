#pragma once

#include "ir/op.h"

// Operators with ONNX's meaning that sum along an axis, in f32. Their reference kernels accumulate in f64.

namespace planish {

/// Keeps the axis, with length 1.
struct ReduceMean {
  static constexpr std::string_view kName = "ReduceMean";
  static constexpr OpTraits kTraits{};
  int64_t axis = -1;

  void fields(auto visit) { visit("axis", axis); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  static constexpr OpTraits kTraits{};
  int64_t axis = -1;

  void fields(auto visit) { visit("axis", axis); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

/// Both operands have two axes or more; the leading ones broadcast.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  static constexpr OpTraits kTraits{.required = 2};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
