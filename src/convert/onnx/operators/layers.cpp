#include "ops/layers.h"
#include "convert/onnx/call.h"

namespace planish::onnx {
namespace {

Term widened(Term x) { return size_of(x.dtype()) < 4 ? x.cast(DType::f32) : x; }

struct Moments {
  Term mean;
  Term variance;

  Moments(Term x, const Index& axes) : mean(x.reduce("Mean", axes)) {
    const Term centred = x - mean;
    variance = (centred * centred).reduce("Mean", axes);
  }
  Term normalize(Term x, double epsilon) const { return (x - mean) / (variance + epsilon).call("Sqrt"); }
};

// Whether the fused norms, which take the last axis and whole vectors, can do it.
bool fits_fused_norm(Call& n, const Index& axes) {
  const auto is_row = [&](size_t input) { return !n.has(input) || n[input].shape() == Shape{n[0].shape().back()}; };
  return axes.size() == 1 && n[0].shape().back().known() > 0 && n[0].dtype() != DType::f64 && is_row(1) && is_row(2) &&
         !n.wants(1) && !n.wants(2);
}

Results translate_layer_norm(Call& n) {
  const DType stash = dtype_of(n.integer("stash_type", 1));
  const double epsilon = n.number("epsilon", 1e-5F);
  const Index axes = axes_between(checked_axis(n.integer("axis", -1), n[0].rank()), n[0].rank());
  const Term x = widened(n[0]);
  const Term gain = n[1].cast(x.dtype());
  const Term bias = n.has(2) ? n[2].cast(x.dtype()) : n.builder;
  const bool centres = n.type() == "LayerNormalization";
  const DType result = n[centres ? 0 : 1].dtype();
  if (fits_fused_norm(n, axes)) {
    const auto small = static_cast<float>(epsilon);
    return (centres ? x.apply(LayerNorm{small}, gain, bias) : x.apply(RmsNorm{small}, gain)).cast(result);
  }
  if (!centres) return (x / ((x * x).reduce("Mean", axes) + epsilon).call("Sqrt") * gain).cast(result);
  const Moments moments(x, axes);
  const Term y = moments.normalize(x, epsilon) * gain;
  return {(bias.value ? y + bias : y).cast(result), moments.mean.cast(stash),
          (x.scalar(1) / (moments.variance + epsilon).call("Sqrt")).cast(stash)};
}

Term by_channel(Term vector, Term x) { return along_axis(vector.cast(x.dtype()), 1, x.rank()); }

// Models that are not training use this too: NFNet and BiT standardize their weights with it.
Results normalize_by_batch(Call& n) {
  const Term x = n[0];
  Index axes = axes_between(2, x.rank());
  axes.insert(axes.begin(), 0);
  const Moments moments(x, axes);
  const double momentum = n.number("momentum", 0.9F);
  const auto updated = [&](size_t input, Term found) {
    return (n[input].cast(x.dtype()) * momentum + found.squeeze(axes) * (1 - momentum)).cast(n[input].dtype());
  };
  return {moments.normalize(x, n.number("epsilon", 1e-5F)) * by_channel(n[1], x) + by_channel(n[2], x),
          updated(3, moments.mean), updated(4, moments.variance)};
}

Results translate_batch_norm(Call& n) {
  if (n.integer("training_mode", 0)) return normalize_by_batch(n);
  n.ignore({"momentum"});
  require(n.integer("spatial", 1) == 1, "planish lacks spatial=0");
  const Term x = n[0];
  const Term scale = n[1].cast(x.dtype()) / (n[4].cast(x.dtype()) + n.number("epsilon", 1e-5F)).call("Sqrt");
  return x * by_channel(scale, x) + by_channel(n[2].cast(x.dtype()) - n[3].cast(x.dtype()) * scale, x);
}

Results translate_instance_norm(Call& n) {
  const Term x = n[0];
  return Moments(x, axes_between(2, x.rank())).normalize(x, n.number("epsilon", 1e-5F)) * by_channel(n[1], x) +
         by_channel(n[2], x);
}

Results translate_group_norm(Call& n) {
  n.ignore({"stash_type"});
  const Term x = n[0];
  const Term groups = x.reshape_to({x.size(0), n.integer("num_groups"), -1});
  const Term unit = Moments(groups, {2}).normalize(groups, n.number("epsilon", 1e-5F));
  // Before opset 21 the gain and the bias go by group.
  const Term y = n.opset < 21 ? unit : unit.view(ReshapeAs{}, x.sizes());
  return (y * by_channel(n[1], y) + by_channel(n[2], y)).view(ReshapeAs{}, x.sizes());
}

Results translate_mean_variance_norm(Call& n) {
  const Moments moments(n[0], n.integers("axes", {0, 2, 3}));
  return (n[0] - moments.mean) / (moments.variance.call("Sqrt") + n.number("epsilon", 1e-9F));
}

Results translate_lp_norm(Call& n) {
  const int64_t power = n.integer("p", 2);
  require(power == 1 || power == 2, "p must be 1 or 2");
  const Term total = (power == 1 ? n[0].call("Abs") : n[0] * n[0]).reduce("Add", {n.integer("axis", -1)});
  const Term zero = total.scalar(0);
  return total.call("Equal", zero).choose(zero, n[0] / (power == 1 ? total : total.call("Sqrt")));
}

}  // namespace

std::vector<Translator> layer_translators() {
  constexpr auto kInF32 = Translator::in_f32;
  return {
      {"LayerNormalization RMSNormalization SimplifiedLayerNormalization", translate_layer_norm},
      {"BatchNormalization", translate_batch_norm, kInF32},
      {"InstanceNormalization", translate_instance_norm, kInF32},
      {"GroupNormalization", translate_group_norm, kInF32},
      {"MeanVarianceNormalization", translate_mean_variance_norm, kInF32},
      {"LpNormalization", translate_lp_norm, kInF32},
  };
}

}  // namespace planish::onnx
