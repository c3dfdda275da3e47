#pragma once

#include <string_view>

#include "ops/numbers.h"

namespace planish {

/// A function of one or two numbers, with the name and the meaning that it has in ONNX where ONNX has it.
struct ScalarFunction {
  enum Kind : uint8_t { unary, binary, commutative };

  std::string_view name;
  Kind kind;
  /// Null where it is not defined for such numbers. A unary function ignores its second argument.
  double (*on_floats)(double, double);
  Wide (*on_integers)(Wide, Wide) = nullptr;
  bool gives_bool = false;

  double operator()(double a, double b) const { return on_floats(a, b); }
  Wide operator()(Wide a, Wide b) const { return on_integers(a, b); }
  /// Throws unless it is defined for the type.
  void check(DType dtype) const;
};

/// Throws for an unknown name.
const ScalarFunction& scalar_function(std::string_view name);

}  // namespace planish
