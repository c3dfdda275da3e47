#pragma once

#include <cmath>

#include "ops/checks.h"
#include "ops/indexing.h"

// Operators with ONNX's meaning that work on one element at a time, in f32.

namespace planish {

template <class Function>
struct Unary {
  static constexpr OpTraits kTraits{.row_wise = true};

  TensorType infer(OperandTypes in) const {
    require(in[0]->dtype == DType::f32, "the operand must be f32");
    return {DType::f32, in[0]->shape};
  }
  void evaluate(Views in, Views out) const {
    for (int64_t i = 0, size = out[0].size(); i < size; ++i)
      out[0].as<float>()[i] = Function::apply(in[0].as<float>()[i]);
  }
};

template <class Function, bool kCommutative>
struct Binary {
  static constexpr OpTraits kTraits{.required = 2, .commutative = kCommutative, .row_wise = true};

  TensorType infer(OperandTypes in) const {
    require(in[0]->dtype == DType::f32 && in[1]->dtype == DType::f32, "the operands must be f32");
    const bool compares = std::is_same_v<decltype(Function::apply(0, 0)), bool>;
    return {compares ? DType::boolean : DType::f32, broadcast(in[0]->shape, in[1]->shape)};
  }
  void evaluate(Views in, Views out) const {
    for (int64_t i = 0, size = out[0].size(); i < size; ++i) {
      const auto operand = [&](int n) { return in[n].as<float>()[broadcast_index(i, out[0].shape, in[n].shape)]; };
      out[0].as<decltype(Function::apply(0, 0))>()[i] = Function::apply(operand(0), operand(1));
    }
  }
};

struct Add : Binary<Add, true> {
  static constexpr std::string_view kName = "Add";
  static float apply(float a, float b) { return a + b; }
};

struct Sub : Binary<Sub, false> {
  static constexpr std::string_view kName = "Sub";
  static float apply(float a, float b) { return a - b; }
};

struct Mul : Binary<Mul, true> {
  static constexpr std::string_view kName = "Mul";
  static float apply(float a, float b) { return a * b; }
};

struct Div : Binary<Div, false> {
  static constexpr std::string_view kName = "Div";
  static float apply(float a, float b) { return a / b; }
};

struct Less : Binary<Less, false> {
  static constexpr std::string_view kName = "Less";
  static bool apply(float a, float b) { return a < b; }
};

struct Sqrt : Unary<Sqrt> {
  static constexpr std::string_view kName = "Sqrt";
  static float apply(float x) { return std::sqrt(x); }
};

struct Sin : Unary<Sin> {
  static constexpr std::string_view kName = "Sin";
  static float apply(float x) { return std::sin(x); }
};

struct Cos : Unary<Cos> {
  static constexpr std::string_view kName = "Cos";
  static float apply(float x) { return std::cos(x); }
};

struct Tanh : Unary<Tanh> {
  static constexpr std::string_view kName = "Tanh";
  static float apply(float x) { return std::tanh(x); }
};

struct Erf : Unary<Erf> {
  static constexpr std::string_view kName = "Erf";
  static float apply(float x) { return std::erf(x); }
};

struct Sigmoid : Unary<Sigmoid> {
  static constexpr std::string_view kName = "Sigmoid";
  static float apply(float x) { return 1 / (1 + std::exp(-x)); }
};

struct Relu : Unary<Relu> {
  static constexpr std::string_view kName = "Relu";
  static float apply(float x) { return x < 0 ? 0 : x; }
};

/// (condition, if_true, if_false)
struct Where {
  static constexpr std::string_view kName = "Where";
  static constexpr OpTraits kTraits{.required = 3, .row_wise = true};

  TensorType infer(OperandTypes in) const {
    require(in[0]->dtype == DType::boolean && in[1]->dtype == DType::f32 && in[2]->dtype == DType::f32,
            "the operands must be bool, f32 and f32");
    return {DType::f32, broadcast(in[0]->shape, broadcast(in[1]->shape, in[2]->shape))};
  }
  void evaluate(Views in, Views out) const {
    for (int64_t i = 0, size = out[0].size(); i < size; ++i) {
      const TensorView& source = in[in[0].as<uint8_t>()[broadcast_index(i, out[0].shape, in[0].shape)] ? 1 : 2];
      out[0].as<float>()[i] = source.as<float>()[broadcast_index(i, out[0].shape, source.shape)];
    }
  }
};

struct Cast {
  static constexpr std::string_view kName = "Cast";
  static constexpr OpTraits kTraits{.row_wise = true};
  DType to = DType::f32;

  void fields(auto visit) { visit("to", to); }
  TensorType infer(OperandTypes in) const { return {to, in[0]->shape}; }
  void evaluate(Views in, Views out) const {
    convert_elements(in[0].data, in[0].dtype, out[0].data, to, out[0].size());
  }
};

}  // namespace planish
