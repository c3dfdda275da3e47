#pragma once

#include "ir/op.h"

// Operators with ONNX's meaning that move elements of any dtype. Indices, sizes and axes are i64 operands.

namespace planish {

struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  static constexpr OpTraits kTraits{};
  std::vector<int64_t> perm;

  void fields(auto visit) { visit("perm", perm); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// (x, starts, ends, axes, steps)
struct Slice {
  static constexpr std::string_view kName = "Slice";
  static constexpr OpTraits kTraits{.required = 5};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
  /// Turns where x's elements lie into where the result's do.
  static void narrow(Views in, int64_t& first, std::span<int64_t> strides);
};

struct Concat {
  static constexpr std::string_view kName = "Concat";
  static constexpr OpTraits kTraits{.variadic = true};
  int64_t axis = 0;

  void fields(auto visit) { visit("axis", axis); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// (x, the amounts before each axis and then those after, a filler). A negative amount cuts.
struct Pad {
  static constexpr std::string_view kName = "Pad";
  static constexpr OpTraits kTraits{.required = 3};
  /// constant, edge, reflect or wrap
  std::string mode = "constant";

  void fields(auto visit) { visit("mode", mode); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
  /// Where `place`, which lies outside an axis, takes its element from. Not for the constant mode.
  int64_t source_of(int64_t place, int64_t length) const;
};

/// (data, indices). A negative index counts from the end.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  static constexpr OpTraits kTraits{.required = 2, .weight = 0};
  int64_t axis = 0;

  void fields(auto visit) { visit("axis", axis); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
  /// Throws if `index` is out of range.
  static int64_t resolve(int64_t index, int64_t length);
};

}  // namespace planish
