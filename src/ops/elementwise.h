#pragma once

#include <cmath>

#include "ops/checks.h"
#include "ops/functions.h"
#include "ops/indexing.h"

// Operators with ONNX's meaning that work on one element at a time.

namespace planish {

/// The family of operators that apply a ScalarFunction, each under that function's name. The operands have one dtype,
/// and broadcast.
class Elementwise {
 public:
  explicit Elementwise(std::string_view name) : function_(&scalar_function(name)) {}

  std::string_view name() const { return function_->name; }
  OpTraits traits() const;
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;

 private:
  const ScalarFunction* function_;
};

/// Gives a member of the family a type, for patterns and builders.
template <class Member>
struct NamedElementwise {
  operator Op() const { return Elementwise(Member::kName); }
};

struct Add : NamedElementwise<Add> {
  static constexpr std::string_view kName = "Add";
};

struct Mul : NamedElementwise<Mul> {
  static constexpr std::string_view kName = "Mul";
};

/// (condition, if_true, if_false)
struct Where {
  static constexpr std::string_view kName = "Where";
  static constexpr OpTraits kTraits{.required = 3, .row_wise = true};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// As convert_elements() does.
struct Cast {
  static constexpr std::string_view kName = "Cast";
  static constexpr OpTraits kTraits{.row_wise = true};
  DType to = DType::f32;

  void fields(auto visit) { visit("to", to); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const {
    convert_elements(in[0].data, in[0].dtype, out[0].data, to, out[0].size());
  }
  void gradient(Backward& pass) const;
};

/// The same bits as another type.
struct BitCast {
  static constexpr std::string_view kName = "BitCast";
  static constexpr OpTraits kTraits{.row_wise = true};
  DType to = DType::f32;

  void fields(auto visit) { visit("to", to); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const { copy_elements(in[0], 0, out[0], 0, out[0].size()); }
};

/// Standard normal noise with the operand's type and shape, different in every run.
struct Noise {
  static constexpr std::string_view kName = "Noise";
  static constexpr OpTraits kTraits{.is_random = true};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward&) const {}
};

}  // namespace planish
