#include "convert/onnx/operators/spatial.h"

#include "ops/convolution.h"
#include "ops/sampling.h"

namespace planish::onnx {
namespace {

WindowSpec window_of(Call& n, const Index& kernel) {
  const std::string auto_pad = n.text("auto_pad", "NOTSET");
  const Index pads = n.integers("pads", Index(2 * kernel.size()));
  return {kernel,
          n.integers("strides", Index(kernel.size(), 1)),
          n.integers("dilations", Index(kernel.size(), 1)),
          auto_pad == "VALID" ? Index(2 * kernel.size()) : pads,
          auto_pad == "VALID" ? "NOTSET" : auto_pad,
          n.integer("ceil_mode", 0) && auto_pad == "NOTSET"};
}

WindowSpec filter_window(Call& n, Term weight) {
  require(weight.rank() > 2, "the weight has too few axes");
  return window_of(
      n, n.integers("kernel_shape", fixed_shape({weight.shape().begin() + 2, weight.shape().end()}).value_or(Index{})));
}

Results translate_conv_transpose(Call& n) {
  const WindowSpec window = filter_window(n, n[1]);
  Index sizes = n.integers("output_shape");
  if (sizes.size() == window.kernel.size() + 2) sizes.erase(sizes.begin(), sizes.begin() + 2);
  const ConvTranspose op{window, n.integer("group", 1), n.integers("output_padding", Index(window.kernel.size())),
                         sizes};
  return n[0].apply(op, n[1], n.builder.with(n.optional(2)));
}

Results translate_causal_conv(Call& n) {
  const Term x = n[0];
  require(n[1].rank() == 3 && fixed_shape(n[1].shape()), "planish needs a weight of fixed shape");
  const WindowSpec window{{n[1].width()}, {1}, {n.integer("dilation", 1)}, {1, 0}};
  window.check(x.value->type);
  const int64_t history = (window.kernel[0] - 1) * window.dilations[0];
  const Term all = concat({n.has(3) ? n[3] : x.scalar(0).expand(x.list({x.size(0), x.size(1), history})), x}, 2);
  // One output too many, so that the window fits even an empty input.
  const Term y = all.apply(Conv{window, *n[1].shape()[0].known()}, n[1], x.with(n.optional(2))).slice(2, 1, INT64_MAX);
  return {n.choice("activation", {"none", "silu", "swish"}) ? activation(y, "silu") : y,
          all.slice(2, x.size(2), INT64_MAX)};
}

Term pooled(Call& n, Term x, const char* function) {
  return x.apply(Pool{window_of(n, n.integers("kernel_shape")), function});
}

Results translate_max_pool(Call& n) {
  require(n.integer("storage_order", 0) == 0 || !n.wants(1), "planish lacks storage_order=1");
  return {pooled(n, n[0], "max"), n.wants(1) ? pooled(n, n[0], "argmax") : Term{}};
}

Results translate_average_pool(Call& n) {
  const bool counts_padding = n.integer("count_include_pad", 0) != 0;
  // ONNX's tests and ONNX Runtime divide a window that overhangs the padding by different counts.
  require(!counts_padding || !n.integer("ceil_mode", 0) ||
              std::ranges::all_of(n.integers("dilations"), [](int64_t d) { return d == 1; }),
          "planish lacks count_include_pad together with ceil_mode and dilations");
  require(!counts_padding || !n.integer("ceil_mode", 0) || !n.text("auto_pad").starts_with("SAME"),
          "planish lacks count_include_pad together with ceil_mode and auto_pad");
  return pooled(n, n[0], counts_padding ? "padded_mean" : "mean");
}

Results translate_lp_pool(Call& n) {
  const auto power = static_cast<double>(n.integer("p", 2));
  const Term powers = n[0].call("Abs").call("Pow", n[0].scalar(power));
  const Term sums =
      n.type() == "LpPool" ? pooled(n, powers, "sum") : powers.reduce("Add", axes_between(2, powers.rank()));
  return sums.call("Pow", sums.scalar(1 / power));
}

Results translate_lrn(Call& n) {
  const Term x = n[0];
  const int64_t size = n.integer("size");
  require(size > 0, "the size must be positive");
  const Pool across_channels{{{size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0, size / 2, 0}}, "padded_mean"};
  const Term means =
      (x * x).reshape_to({x.size(0), 1, x.size(1), -1}).apply(across_channels).view(ReshapeAs{}, x.sizes());
  return x / (means * n.number("alpha", 1e-4F) + n.number("bias", 1)).call("Pow", x.scalar(n.number("beta", 0.75)));
}

Results translate_resize(Call& n) {
  const Term x = n[0];
  Resize op{.axes = n.integers("axes", axes_between(0, x.rank())), .mode = n.text("mode", "nearest")};
  for (int64_t& axis : op.axes) axis = checked_axis(axis, x.rank());
  if (n.opset < 11) {
    op.coordinates = "asymmetric";
    op.rounding = "by_direction";
    const std::vector<float> scales = n.numbers("scales");
    return x.apply(op, n.builder, n.has(1) ? n[1] : x.constant(make_tensor(DType::f32, {std::ssize(scales)}, scales)));
  }
  op.coordinates = n.text("coordinate_transformation_mode", op.coordinates);
  op.rounding = n.text("nearest_mode", op.rounding);
  op.aspect = n.text("keep_aspect_ratio_policy", op.aspect);
  op.antialias = n.integer("antialias", 0);
  op.exclude_outside = n.integer("exclude_outside", 0);
  op.cubic_a = static_cast<float>(n.number("cubic_coeff_a", op.cubic_a));
  op.extrapolation = static_cast<float>(n.number("extrapolation_value", 0));
  const auto given = [&](size_t input) {
    return n.has(input) && n[input].shape() != Shape{0} ? n[input].value : nullptr;
  };
  return x.with(x.graph->add(op, {x.value, given(1), given(2), given(3)}));
}

Results translate_grid_sample(Call& n) {
  std::string mode = n.text("mode", "linear");
  if (mode.starts_with("bi")) mode.erase(0, 2);
  return n[0].apply(GridSample{mode, n.text("padding_mode", "zeros"), n.integer("align_corners", 0)}, n[1]);
}

}  // namespace

Term convolution(Call& n, Term x, Term weight, Term bias) {
  return x.apply(Conv{filter_window(n, weight), n.integer("group", 1)}, weight, bias);
}

std::vector<Translator> spatial_translators() {
  constexpr auto kInF32 = Translator::in_f32;
  return {
      {"Conv", [](Call& n) -> Results { return convolution(n, n[0], n[1], n.builder.with(n.optional(2))); }},
      {"ConvTranspose", translate_conv_transpose},
      {"CausalConvWithState", translate_causal_conv, kInF32},
      {"MaxPool", translate_max_pool},
      {"AveragePool", translate_average_pool},
      {"LpPool GlobalLpPool", translate_lp_pool, kInF32},
      {"GlobalAveragePool", [](Call& n) -> Results { return n[0].reduce("Mean", axes_between(2, n[0].rank())); }},
      {"GlobalMaxPool", [](Call& n) -> Results { return n[0].reduce("Max", axes_between(2, n[0].rank())); }},
      {"LRN", translate_lrn, kInF32},
      {"Resize Upsample", translate_resize},
      {"GridSample", translate_grid_sample},
  };
}

}  // namespace planish::onnx
