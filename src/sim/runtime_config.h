#pragma once

#include <optional>

#include "sim/outline.h"

namespace planish::sim {

/// What a device's runtime rounds, as AIMET's JSON says it. A later rule overrides an earlier one where it is set.
struct RuntimeConfig {
  struct ParameterRule {
    std::optional<bool> is_quantized, is_symmetric;
  };
  struct OperatorRule {
    std::optional<bool> quantizes_inputs, quantizes_outputs, is_symmetric, is_by_channel;
    /// The ends of its results' range.
    std::optional<float> lowest, highest;
    /// By role.
    std::map<std::string, ParameterRule> parameters;
  };

  /// `source` is a file, or the name of a built-in one: default (or empty), per-tensor or products.
  static RuntimeConfig load(const std::string& source);

  /// Its parameters are by role, for all types of operator.
  OperatorRule operators;
  ParameterRule parameters;
  bool is_strict = false;
  bool may_be_unsigned = false;
  std::map<std::string, OperatorRule> by_type;
  /// Chains of types with no quantizer inside.
  std::vector<Names> supergroups;
  /// Whether a MatMul and the Add of its bias are one operator, and likewise the steps of a norm that is spelled out.
  bool joins_bias = false;
  bool joins_layer_norms = false;
  bool joins_rms_norms = false;
  std::optional<bool> quantizes_model_inputs, quantizes_model_outputs;
};

}  // namespace planish::sim
