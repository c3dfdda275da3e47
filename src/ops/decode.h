#pragma once

#include "ir/op.h"

namespace planish {

/// (codes, scale, optional zero point) gives (codes - zero point) * scale in f32, as ONNX's DequantizeLinear does. It
/// holds the rounded constants that are no packed matrices. The scale and the zero point have one element, or one for
/// each index along `axis`, or with a `block` the codes' shape but for one index for each block along that axis.
struct Decode {
  static constexpr std::string_view kName = "Decode";
  static constexpr OpTraits kTraits{.required = 2, .optional = 1};
  enum Operand { kCodes, kScale, kZeroPoint };
  int64_t axis = 0;
  int64_t block = 0;

  void fields(auto visit) {
    visit("axis", axis);
    visit("block", block);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward&) const {}
};

}  // namespace planish
