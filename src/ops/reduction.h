#pragma once

#include "ir/op.h"

// Operators with ONNX's meaning that join elements along axes.

namespace planish {

/// (x, axes). With no axes, it changes nothing.
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  static constexpr OpTraits kTraits{.required = 2};
  /// Add, Mul, Max, Min, LogAddExp or Mean
  std::string function = "Add";
  /// Whether the axes stay, with length 1.
  int64_t keeps_axes = 1;

  void fields(auto visit) {
    visit("function", function);
    visit("keeps_axes", keeps_axes);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// (x, axis): each element joined with those before it.
struct Accumulate {
  static constexpr std::string_view kName = "Accumulate";
  static constexpr OpTraits kTraits{.required = 2};
  /// As for Reduce, but for Mean.
  std::string function = "Add";
  int64_t exclusive = 0;
  int64_t reverse = 0;

  void fields(auto visit) {
    visit("function", function);
    visit("exclusive", exclusive);
    visit("reverse", reverse);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// (f32 x, low, high) counts the elements in equal bins between the two, as i64. Those beyond go to the end bins, and
/// NaNs to none. Files never hold it.
struct Histogram {
  static constexpr std::string_view kName = "Histogram";
  static constexpr OpTraits kTraits{.required = 3};
  static constexpr int64_t kMaxBins = 1 << 16;
  int64_t bins = 2048;

  void fields(auto visit) { visit("bins", bins); }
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
  void gradient(Backward& pass) const;
};

/// Both operands have two axes or more; the leading ones broadcast.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  static constexpr OpTraits kTraits{.required = 2};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

}  // namespace planish
