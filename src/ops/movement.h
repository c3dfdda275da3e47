#pragma once

#include "ir/op.h"

// Operators with ONNX's meaning that move elements of any dtype. What ONNX passes as a shape or index tensor is an
// attribute here.

namespace planish {

struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  static constexpr OpTraits kTraits{.is_view = true};
  Shape shape;

  void fields(auto visit) { visit("shape", shape); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  static constexpr OpTraits kTraits{};
  std::vector<int64_t> perm;

  void fields(auto visit) { visit("perm", perm); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

struct Slice {
  static constexpr std::string_view kName = "Slice";
  static constexpr OpTraits kTraits{};
  int64_t axis = 0;
  int64_t start = 0;
  int64_t end = 0;

  void fields(auto visit) {
    visit("axis", axis);
    visit("start", start);
    visit("end", end);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

struct Concat {
  static constexpr std::string_view kName = "Concat";
  static constexpr OpTraits kTraits{.variadic = true};
  int64_t axis = 0;

  void fields(auto visit) { visit("axis", axis); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

/// (data, i64 indices). A negative index counts from the end.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  static constexpr OpTraits kTraits{.required = 2, .weight = 0};
  int64_t axis = 0;

  void fields(auto visit) { visit("axis", axis); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  /// Throws if `index` is out of range.
  static int64_t resolve(int64_t index, int64_t length);
};

}  // namespace planish
