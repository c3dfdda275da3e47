// Writers for the operators that have weights, windows or encodings.

#include "compiler/fixed_grids.h"
#include "convert/onnx/export/fixed_products.h"
#include "convert/onnx/export/graph_writer.h"
#include "convert/onnx/export/products.h"
#include "ops/builder.h"
#include "ops/convolution.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "ops/sampling.h"

namespace planish::onnx {
namespace {

template <class Norm>
void write_layer_norm(const NodeToWrite& n) {
  n.finish("LayerNormalization", n.inputs(), {{"epsilon", n.op<Norm>().epsilon}});
}

bool is_dilated(const WindowSpec& window) {
  return std::ranges::any_of(window.dilations, [](int64_t dilation) { return dilation != 1; });
}

// With auto_pad, ONNX Runtime pads a pool as if it had no dilations, and refuses a dilated Conv.
// The window stays as it is if its pads depend on a length that is not known.
WindowSpec with_pads_stated_if_dilated(const WindowSpec& window, const TensorType& x) {
  if (window.auto_pad == "NOTSET" || !is_dilated(window)) return window;
  WindowSpec stated = window;
  stated.auto_pad = "NOTSET";
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const std::optional<int64_t> length = x.shape[2 + axis].known();
    if (!length && window.strides[axis] > 1) return window;
    const WindowAxis way = window.along(axis, length.value_or(1));
    stated.pads[axis] = way.before;
    stated.pads[window.kernel.size() + axis] = way.after;
  }
  return stated;
}

Settings window_settings(const WindowSpec& window) {
  Settings settings{{"kernel_shape", window.kernel}, {"strides", window.strides}};
  if (is_dilated(window)) settings["dilations"] = window.dilations;
  if (window.auto_pad == "NOTSET")
    settings["pads"] = window.pads;
  else
    settings["auto_pad"] = window.auto_pad;
  return settings;
}

// From [outputs, taps * channels] to ONNX's [outputs, channels, kernel...].
std::string written_filter(const NodeToWrite& n) {
  const Index& kernel = n.op<Conv>().window.kernel;
  const Index matrix = fixed_shape(n.type(1).shape).value();
  Arrangement arrangement{kernel, axes_between(1, 1 + std::ssize(kernel))};
  arrangement.shape.insert(arrangement.shape.begin(), matrix[0]);
  arrangement.shape.push_back(matrix[1] / element_count(kernel));
  arrangement.perm.insert(arrangement.perm.begin(), {0, 1 + std::ssize(kernel)});
  const Encoding& encoding = n.type(1).encoding;
  if (owns_weight(n.node) && is_dequantized_linearly(encoding) &&
      std::ranges::all_of(encoding.scales, [](ScaleLevel level) { return level.group == 0; }))
    return n.graph.model.add_constant(*n.node.inputs[1], arrangement, true);
  return n.graph.add("Transpose", {n.graph.add("Reshape", {n[1], n.graph.model.add_list(arrangement.shape)})},
                     {{"perm", arrangement.perm}});
}

void write_conv(const NodeToWrite& n) {
  Settings settings = window_settings(with_pads_stated_if_dilated(n.op<Conv>().window, n.type(0)));
  settings["group"] = n.op<Conv>().groups;
  n.finish("Conv", {n[0], n.type(1).rank() == 2 ? written_filter(n) : n[1], n[2]}, settings);
}

void write_conv_transpose(const NodeToWrite& n) {
  const auto& op = n.op<ConvTranspose>();
  Settings settings = window_settings(op.window);
  settings.insert({{"group", op.groups}, {"output_padding", op.output_padding}});
  if (!op.output_sizes.empty()) settings["output_shape"] = op.output_sizes;
  n.finish("ConvTranspose", n.inputs(), settings);
}

bool drops_last_window(const WindowSpec& window, const TensorType& x) {
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (!x.shape[2 + axis].known()) continue;
    const WindowAxis way = window.along(axis, *x.shape[2 + axis].known());
    if (way.input_at(way.outputs - 1, way.kernel - 1) + 1 < way.inputs + way.after) return true;
  }
  return false;
}

void write_pool(const NodeToWrite& n) {
  const auto& op = n.op<Pool>();
  const WindowSpec window = with_pads_stated_if_dilated(op.window, n.type(0));
  require(window.auto_pad == "NOTSET" || !is_dilated(window),
          "planish lacks an ONNX form of a pool with auto_pad, dilations and strides over a length that is not fixed. "
          "Give the pool pads, or the input a fixed size.");
  Settings settings = window_settings(window);
  if (op.window.ceil_mode) settings["ceil_mode"] = int64_t{1};
  // Before that, ONNX's shape rule counts a last window that starts in the padding.
  if (op.window.ceil_mode && drops_last_window(op.window, n.type(0)))
    n.need(22, "a pool whose last window would start in the padding");
  if (op.function == "max") return n.finish("MaxPool", {n[0]}, settings);
  if (op.function == "argmax")
    return n.graph.add("MaxPool", {n[0]}, {n.graph.model.unique_name(""), n.outputs[0]}, settings);
  if (op.function == "sum") {
    if (op.window.ceil_mode || is_dilated(op.window)) n.need(18, "LpPool with ceil_mode or dilations");
    settings["p"] = int64_t{1};
    const auto positive_sum = [&](const std::string& x) {
      return n.graph.add("LpPool", {n.graph.add("Relu", {x})}, settings);
    };
    return n.finish("Sub", {positive_sum(n[0]), positive_sum(n.graph.add("Neg", {n[0]}))});
  }
  if (is_dilated(op.window)) n.need(19, "AveragePool with dilations");
  settings["count_include_pad"] = int64_t{op.function == "padded_mean"};
  n.finish("AveragePool", {n[0]}, settings);
}

void write_resize(const NodeToWrite& n) {
  Resize op = n.op<Resize>();
  if (op.coordinates == "tf_half_pixel_for_nn") {
    require(op.mode == "nearest" && op.rounding == "floor", "planish lacks an ONNX form of this tf_half_pixel_for_nn.");
    op.coordinates = "half_pixel";
    op.rounding = "round_prefer_ceil";
  }
  if (op.coordinates == "half_pixel_symmetric") n.need(19, "Resize with half_pixel_symmetric");
  Settings settings{{"mode", op.mode},
                    {"coordinate_transformation_mode", op.coordinates},
                    {"nearest_mode", op.rounding},
                    {"exclude_outside", op.exclude_outside},
                    {"cubic_coeff_a", op.cubic_a},
                    {"extrapolation_value", op.extrapolation}};
  if (op.antialias || op.aspect != "stretch" || op.axes != axes_between(0, n.type(0).rank())) {
    n.need(18, "Resize with axes, antialias or an aspect ratio");
    settings.insert({{"antialias", op.antialias}, {"keep_aspect_ratio_policy", op.aspect}, {"axes", op.axes}});
  }
  n.finish("Resize", n.inputs(), settings);
}

void write_grid_sample(const NodeToWrite& n) {
  const auto& op = n.op<GridSample>();
  n.need(n.type(0).rank() == 4 ? 16 : 20, "this GridSample");
  const std::string mode = (n.graph.model.opset < 20 && op.mode != "nearest" ? "bi" : "") + op.mode;
  n.finish("GridSample", n.inputs(),
           {{"mode", mode}, {"padding_mode", op.padding}, {"align_corners", op.align_corners}});
}

constexpr double kTopCode = 127;

std::vector<double> zero_points_of(const Node& encode) {
  const Value* given = encode.inputs[Encode::kZeroPoint];
  return given ? known_numbers(given->type) : std::vector<double>(encode.inputs[Encode::kScale]->constant->size());
}

void need_codes(const NodeToWrite& n, DType codes) {
  n.graph.model.need(codes);
  if (size_of(codes) == 2) n.need(21, "codes of 16 bits");
}

void write_fixed_encode(const NodeToWrite& n, const Grid& grid) {
  ModelParts& model = n.graph.model;
  const DType codes = grid.type.bits > 8 ? DType::u16 : DType::u8;
  need_codes(n, codes);
  const auto number = [](float value) { return make_tensor<float>(DType::f32, {}, {value}); };
  const std::string scale = model.add_tensor(n[0] + ".scale", number(grid.scales[0]));
  const std::string zero = model.add_tensor(n[0] + ".zero_point", converted(number(grid.zero_points[0]), codes));
  const std::string x =
      grid.type.bits % 8 ? n.graph.add("Min", {n[0], model.add_literal(number(grid.range(0).second))}) : n[0];
  n.finish("DequantizeLinear", {n.graph.add("QuantizeLinear", {x, scale, zero}), scale, zero});
}

void write_decode(const NodeToWrite& n) {
  const auto& op = n.op<Decode>();
  need_codes(n, n.type(0).dtype);
  Settings settings{{"axis", op.axis}};
  if (op.block) {
    n.need(21, "scales by block");
    settings["block_size"] = op.block;
  }
  n.finish("DequantizeLinear", n.inputs(), settings);
}

void write_encode(const NodeToWrite& n) {
  if (const std::optional<Grid> grid = grid_of_activation(*n.node.outputs[0])) return write_fixed_encode(n, *grid);
  const Tensor& scales = n.node.inputs[Encode::kScale]->constant->codes();
  const Index shape = scales.size() == 1 ? Index{} : Index{scales.size()};
  const std::vector<double> zeros = zero_points_of(n.node);
  // Encode has no code -128.
  const Tensor lowest(DType::f32, scales.shape());
  for (size_t i = 0; i < zeros.size(); ++i)
    lowest.values<float>()[i] = static_cast<float>(-kTopCode - zeros[i]) * scales.values<float>()[i];
  ModelParts& model = n.graph.model;
  const std::string scale = model.add_tensor(n.outputs[0] + ".scale", scales.reshaped(shape));
  const DType codes = n.op<Encode>().encoding.is_integer() ? DType::i8 : DType::f8e4m3fn;
  model.need(codes);
  const std::string zero =
      model.add_tensor(n.outputs[0] + ".zero_point", converted(make_tensor(DType::f64, shape, zeros), codes));
  const Settings axis{{"axis", *quantized_axis(n.node)}};
  const std::string limited = codes == DType::i8 ? n.graph.add("Max", {n[0], model.add_literal(lowest)}) : n[0];
  n.finish("DequantizeLinear", {n.graph.add("QuantizeLinear", {limited, scale, zero}, axis), scale, zero}, axis);
}

}  // namespace

std::optional<int64_t> quantized_axis(const Node& encode) {
  const Value* scale = encode.inputs[Encode::kScale];
  const Value* zero = encode.inputs[Encode::kZeroPoint];
  const Encoding& encoding = encode.op.as<Encode>()->encoding;
  if ((encoding != Encode::int8_with_given_scale() && encoding != Encoding::rows_of(Encoding::Codes::fp8)) || !scale ||
      !scale->type.elements || (zero && (!zero->type.elements || zero->shape() != scale->shape())) ||
      !std::ranges::all_of(known_numbers(scale->type), [](double one) { return one > 0; }) ||
      !std::ranges::all_of(zero_points_of(encode),
                           [](double z) { return z == std::round(z) && std::abs(z) <= kTopCode; }))
    return std::nullopt;
  if (scale->constant->size() == 1) return 0;
  const auto axis = std::ranges::find(scale->shape(), Dim(scale->constant->size()));
  return axis == scale->shape().end() ? std::nullopt
                                      : std::optional(encode.inputs[0]->type.rank() + (axis - scale->shape().end()));
}

NodeWriters layer_writers() {
  return {
      {LayerNorm::kName, {write_layer_norm<LayerNorm>}},
      {HalfLayerNorm::kName, {write_layer_norm<HalfLayerNorm>}},
      {"Conv", {write_conv}},
      {"ConvTranspose", {write_conv_transpose}},
      {"Pool", {write_pool}},
      {"Resize", {write_resize}},
      {"GridSample", {write_grid_sample}},
      {"Encode", {write_encode}},
      {Decode::kName, {write_decode, NodeWriter::any}},
      {Clip::kName, {[](const NodeToWrite& n) { n.finish("Clip", n.inputs()); }}},
  };
}

}  // namespace planish::onnx
