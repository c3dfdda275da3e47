#pragma once

#include "ir/op.h"

// Fused operators on the last axis. Each decomposition is the operator's definition.

namespace planish {

/// (x, weight [outputs, inputs], optional bias). The weight may be plain f16, bf16 or i8, as a caller holds it.
struct Linear {
  static constexpr std::string_view kName = "Linear";
  static constexpr OpTraits kTraits{.required = 2, .optional = 1, .row_wise = true, .weight = 1};

  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
  void gradient(Backward& pass) const;
};

/// (x, gain)
struct RmsNorm {
  static constexpr std::string_view kName = "RmsNorm";
  static constexpr OpTraits kTraits{.required = 2, .row_wise = true};
  float epsilon = 1e-6F;

  void fields(auto visit) { visit("epsilon", epsilon); }
  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
};

/// (x, gain, optional bias)
struct LayerNorm {
  static constexpr std::string_view kName = "LayerNorm";
  static constexpr OpTraits kTraits{.required = 2, .optional = 1, .row_wise = true};
  float epsilon = 1e-5F;

  void fields(auto visit) { visit("epsilon", epsilon); }
  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
};

enum class ActivationKind : uint8_t { identity, relu, silu, gelu, gelu_tanh };

struct Activation {
  static constexpr std::string_view kName = "Activation";
  static constexpr OpTraits kTraits{.row_wise = true};
  /// The name of an ActivationKind other than identity.
  std::string function;

  void fields(auto visit) { visit("function", function); }
  ActivationKind kind() const;
  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
};

/// (total, x) adds r'r for each row r of x to the total, in place, and gives the number of rows as i64. That is the
/// Hessian of a Linear that reads them. Files never hold it.
struct AddGram {
  static constexpr std::string_view kName = "AddGram";
  static constexpr OpTraits kTraits{.required = 2, .state = 0};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
