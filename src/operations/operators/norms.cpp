// LayerNorm and RmsNorm.

#include "operations/operators/bytes.h"
#include "operations/schema.h"
#include "ops/layers.h"

namespace planish::ops {
namespace {

/// What the Params of all the norms' modes have.
struct NormSettings {
  NormSettings(const auto& mode) : is_int8(mode.quant_type == QUANT_INT8), epsilon(static_cast<float>(mode.epsilon)) {
    require_option(is_int8 || mode.quant_type == QUANT_UNQUANT,
                   "quant_type cannot be {}. Use QUANT_INT8 or QUANT_UNQUANT.", member_name(mode.quant_type));
    require_option(mode.epsilon >= 0 && std::isfinite(epsilon), "epsilon is {}, but must be 0 or more.", mode.epsilon);
    if constexpr (requires { mode.dynamic_quant_type; })
      dynamic = is_int8 ? mode.dynamic_quant_type : DYNAMIC_QUANT_UNDEFINED;
  }

  bool has_given_grid() const { return is_int8 && dynamic == DYNAMIC_QUANT_UNDEFINED; }
  std::vector<std::string> with_grid(std::vector<std::string> inputs) const {
    if (has_given_grid()) inputs.insert(inputs.end(), {"scale", "offset"});
    return inputs;
  }
  size_t results() const { return dynamic == DYNAMIC_QUANT_UNDEFINED ? 1 : dynamic == DYNAMIC_QUANT_SYMMETRIC ? 2 : 3; }
  Operands finished(const Call& call, Term y) const {
    if (!is_int8) return {{y, call["x"].dtype()}};
    return has_given_grid() ? Operands{to_int8_by_inputs(call, y)}
                            : to_int8_by_rows(y, dynamic == DYNAMIC_QUANT_SYMMETRIC);
  }

  bool is_int8;
  float epsilon;
  DynamicQuantType dynamic = DYNAMIC_QUANT_UNDEFINED;
};

Operand rows_to_normalize(const Call& call) {
  const Operand x = call["x"].of_floats();
  if (x.length(-1) == 0) x.refuse("have elements along its last axis");
  return x;
}

Term channels_of(const Call& call, const char* name) {
  return call[name].of_floats().row(call["x"].length(-1)).floats();
}

Term residual_of(const Call& call) { return call["res"].typed({call["x"].dtype()}).shaped(call["x"].shape()).floats(); }

Term layer_norm(const Call& call, Term x, float epsilon) {
  return x.apply(LayerNorm{epsilon}, channels_of(call, "gamma"), channels_of(call, "beta"));
}

Term layer_norm_from(const Call& call, int64_t axis, float epsilon) {
  const Operand x = rows_to_normalize(call);
  x.length(axis);
  const Index joined(axis < 0 ? x.shape().end() + axis : x.shape().begin() + axis, x.shape().end());
  Index as_row = joined;
  as_row.insert(as_row.begin(), 1);
  const auto flat = [&](const char* name) {
    return call[name].of_floats().shaped_as_any({joined, as_row}).viewed({kAny}).floats();
  };
  return reshaped(
      x.viewed({kAny, element_count(joined)}).floats().apply(LayerNorm{epsilon}, flat("gamma"), flat("beta")),
      x.shape());
}

Operands rms_norm_with_factor(const Call& call, float epsilon) {
  const Operand x = rows_to_normalize(call);
  const Operand gamma = call["gamma"].of_floats();
  const auto first = std::find_if(gamma.shape().begin(), gamma.shape().end() - (gamma.rank() > 0),
                                  [](int64_t length) { return length != 1; });
  const int64_t axes = gamma.shape().end() - first;
  if (axes == 0 || axes > x.rank() || !std::equal(first, gamma.shape().end(), x.shape().end() - axes))
    gamma.refuse(fmt::format("have the last axes of {}", shape_text(x.shape())));
  const Term mean = (x.floats() * x.floats()).reduce("Mean", axes_between(x.rank() - axes, x.rank()));
  const Term factor = mean.scalar(1) / (mean + epsilon).call("Sqrt");
  return {{x.floats() * factor * gamma.viewed({first, gamma.shape().end()}).floats(), x.dtype()}, factor};
}

Definition define_plain_rms_norm(const RmsNormParam::NormParam& mode) {
  const NormSettings norm(mode);
  const bool is_gemma = mode.model_type == RmsNormParam::GEMMA_MODEL;
  require_at_most_one(
      {{mode.rstd, "rstd"},
       {is_gemma, "model_type GEMMA_MODEL"},
       {mode.precision_mode == RmsNormParam::HIGH_PERFORMANCE_MODE, "precision_mode HIGH_PERFORMANCE_MODE"},
       {norm.is_int8, "quant_type QUANT_INT8"}});
  if (mode.rstd) return {{"x", "gamma"}, 2, [=](Call& call) { return rms_norm_with_factor(call, norm.epsilon); }};
  return {norm.with_grid({"x", "gamma", input_if(norm.is_int8, "beta")}), norm.results(), [=](Call& call) {
            const Term x = rows_to_normalize(call).floats();
            const Term gamma = channels_of(call, "gamma");
            const Term y = x.apply(RmsNorm{norm.epsilon}, is_gemma ? gamma + 1 : gamma);
            return norm.finished(call, norm.is_int8 ? y + channels_of(call, "beta") : y);
          }};
}

}  // namespace

Definition define(const LayerNormParam& param) {
  require_option(param.layer_type != LayerNormParam::LAYER_NORM_UNDEFINED, "choose a layer_type.");
  if (param.layer_type == LayerNormParam::LAYER_NORM_NORM) {
    const NormSettings norm(param.norm_param);
    return {norm.with_grid({"x", "gamma", "beta"}), norm.results(),
            [=, axis = param.norm_param.begin_norm_axis](Call& call) {
              return norm.finished(call, norm.is_int8 ? layer_norm(call, rows_to_normalize(call).floats(), norm.epsilon)
                                                      : layer_norm_from(call, axis, norm.epsilon));
            }};
  }
  const bool is_before = param.layer_type == LayerNormParam::LAYER_NORM_PRENORM;
  const NormSettings norm = is_before ? NormSettings(param.pre_norm_param) : NormSettings(param.post_norm_param);
  require_option(!is_before || !norm.is_int8,
                 "LAYER_NORM_PRENORM has no quant_type QUANT_INT8. Quantize its result with Elewise.");
  const double zoom = is_before      ? param.pre_norm_param.zoom_scale_value
                      : norm.is_int8 ? 1
                                     : param.post_norm_param.zoom_scale_value;
  return {norm.with_grid({"x", "res", "gamma", "beta"}), is_before || norm.is_int8 ? 2U : 1U, [=](Call& call) {
            const Operand x = rows_to_normalize(call);
            const Term sum = x.floats() + residual_of(call) * zoom;
            const Term y = layer_norm(call, sum, norm.epsilon);
            Operands results{{y, x.dtype()}};
            if (is_before) results.emplace_back(sum, x.dtype());
            if (norm.is_int8) results.emplace_back(to_int8_by_inputs(call, y));
            return results;
          }};
}

Definition define(const RmsNormParam& param) {
  require_option(param.layer_type != RmsNormParam::RMS_NORM_UNDEFINED, "choose a layer_type.");
  if (param.layer_type == RmsNormParam::RMS_NORM_NORM) return define_plain_rms_norm(param.norm_param);
  const bool is_before = param.layer_type == RmsNormParam::RMS_NORM_PRENORM;
  const NormSettings norm = is_before ? NormSettings(param.pre_norm_param) : NormSettings(param.post_norm_param);
  const bool has_bias = is_before ? param.pre_norm_param.has_bias : param.post_norm_param.has_bias;
  require_at_most_one({{has_bias, "has_bias"}, {norm.is_int8, "quant_type QUANT_INT8"}});
  return {
      norm.with_grid({"x", input_if(has_bias, "bias"), "res", "gamma", input_if(is_before && norm.is_int8, "beta")}),
      is_before || norm.is_int8 ? 2U : 1U, [=](Call& call) {
        const Operand x = rows_to_normalize(call);
        const Term sum = (has_bias ? x.floats() + channels_of(call, "bias") : x.floats()) + residual_of(call);
        const Term y = sum.apply(RmsNorm{norm.epsilon}, channels_of(call, "gamma"));
        Operands results = norm.finished(call, call.has("beta") ? y + channels_of(call, "beta") : y);
        if (is_before || norm.is_int8) results.emplace_back(is_before ? sum : y, x.dtype());
        return results;
      }};
}

}  // namespace planish::ops
