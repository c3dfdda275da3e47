#pragma once

#include "ir/op.h"
#include "ops/indexing.h"

// Operators with ONNX's meaning that read or change a shape. Lists of sizes and axes are i64 operands.

namespace planish {

/// The result is the first operand's elements, in their order.
struct ViewOperator {
  void evaluate(Views in, Views out) const { copy_elements(in[0], 0, out[0], 0, out[0].size()); }
  void gradient(Backward& pass) const;
};

/// To a shape that is sure to fit, and so costs nothing as the graph runs.
struct Reshape : ViewOperator {
  static constexpr std::string_view kName = "Reshape";
  static constexpr OpTraits kTraits{.is_view = true};
  Shape shape;

  Reshape() = default;
  explicit Reshape(Shape to) : shape(std::move(to)) {}
  void fields(auto visit) { visit("shape", shape); }
  TensorType infer(OperandTypes in) const;
};

/// (x, sizes). One size may be -1, for whatever remains.
struct ReshapeAs : ViewOperator {
  static constexpr std::string_view kName = "ReshapeAs";
  static constexpr OpTraits kTraits{.required = 2, .is_view = true};
  /// Whether a size of 0 stands for the length that the axis has now.
  int64_t zero_keeps = 0;

  void fields(auto visit) { visit("zero_keeps", zero_keeps); }
  TensorType infer(OperandTypes in) const;
};

/// (x, axes)
struct Squeeze : ViewOperator {
  static constexpr std::string_view kName = "Squeeze";
  static constexpr OpTraits kTraits{.required = 2, .is_view = true};

  TensorType infer(OperandTypes in) const;
};

/// (x, axes of the result)
struct Unsqueeze : ViewOperator {
  static constexpr std::string_view kName = "Unsqueeze";
  static constexpr OpTraits kTraits{.required = 2, .is_view = true};

  TensorType infer(OperandTypes in) const;
};

/// The operand's shape.
struct Sizes {
  static constexpr std::string_view kName = "Shape";
  static constexpr OpTraits kTraits{};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const { std::ranges::copy(in[0].shape, out[0].as<int64_t>()); }
};

/// (x, sizes), broadcast against each other.
struct Expand {
  static constexpr std::string_view kName = "Expand";
  static constexpr OpTraits kTraits{.required = 2};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// (start, limit, step)
struct Range {
  static constexpr std::string_view kName = "Range";
  static constexpr OpTraits kTraits{.required = 3, .shape_reads_elements = true};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
