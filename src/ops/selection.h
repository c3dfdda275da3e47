#pragma once

#include "ir/op.h"

// Operators with ONNX's meaning that pick elements by their values.

namespace planish {

/// (x, k) gives the values in order and their indices. Of equal ones the first wins, and NaN counts as the largest.
struct TopK {
  static constexpr std::string_view kName = "TopK";
  static constexpr OpTraits kTraits{.required = 2};
  int64_t axis = -1;
  int64_t largest = 1;

  void fields(auto visit) {
    visit("axis", axis);
    visit("largest", largest);
  }
  Types infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// The coordinates of the elements that are not zero, as [rank, count].
struct NonZero {
  static constexpr std::string_view kName = "NonZero";
  static constexpr OpTraits kTraits{.shape_reads_elements = true};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

/// (boxes [batch, n, 4] as two corners, scores [batch, classes, n], the most to keep of a class, the overlap above
/// which a box is dropped, the score that it must exceed) gives [kept, 3]: batch, class and box.
struct NonMaxSuppression {
  static constexpr std::string_view kName = "NonMaxSuppression";
  static constexpr OpTraits kTraits{.required = 5, .shape_reads_elements = true};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
