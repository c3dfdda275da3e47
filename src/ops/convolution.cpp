#include "ops/convolution.h"

#include <cmath>

#include "ops/builder.h"
#include "ops/checks.h"
#include "ops/indexing.h"
#include "ops/numbers.h"

namespace planish {
namespace {

// Far above any real kernel, stride or padding, and low enough that a product with a length cannot overflow.
constexpr int64_t kMaxWindowSetting = 1 << 14;
constexpr int64_t kMaxKernel = 1 << 24;

bool all_within(const Index& values, size_t count, int64_t lowest, int64_t highest) {
  return values.size() == count && std::ranges::all_of(values, [&](int64_t v) { return v >= lowest && v <= highest; });
}

struct Tap {
  int64_t weight;  // both flat, within one channel
  int64_t input;
};

// Calls `body(output, taps inside the input, how many are inside the padding too)` for each place of the window.
template <class Body>
void slide(const std::vector<WindowAxis>& axes, const Body& body) {
  Index outputs;
  Index kernel;
  for (const WindowAxis& axis : axes) {
    outputs.push_back(axis.outputs);
    kernel.push_back(axis.kernel);
  }
  std::vector<Tap> taps;
  for_each_index(outputs, [&](const Index& place, int64_t output) {
    check_interrupt();
    taps.clear();
    int64_t padded_count = 0;
    for_each_index(kernel, [&](const Index& tap, int64_t weight) {
      int64_t input = 0;
      bool is_inside = true;
      for (size_t index = 0; index < axes.size(); ++index) {
        const int64_t at = axes[index].input_at(place[index], tap[index]);
        if (at >= axes[index].inputs + axes[index].after) return;
        is_inside = is_inside && at >= 0 && at < axes[index].inputs;
        if (is_inside) input = input * axes[index].inputs + at;
      }
      ++padded_count;
      if (is_inside) taps.push_back({weight, input});
    });
    body(output, taps, padded_count);
  });
}

template <class Spec>
std::vector<WindowAxis> window_axes(const Spec& spec, const TensorView& x) {
  std::vector<WindowAxis> axes;
  for (size_t axis = 2; axis < x.shape.size(); ++axis) axes.push_back(spec.along(axis - 2, x.shape[axis]));
  return axes;
}

int64_t plane_size(const TensorView& tensor) { return element_count(tensor.shape.subspan(2)); }

void check_filter(OperandTypes in, const WindowSpec& window, int64_t groups) {
  window.check(*in[0]);
  require(is_float(in[0]->dtype) && agree_but_for_lengths(*in[0], *in[1]),
          "the input and the weight must hold the same floats, and have equally many axes");
  require(groups > 0 && in[1]->shape[0].known().value_or(0) % groups == 0, "the groups must divide the channels");
  for (size_t axis = 0; axis < window.kernel.size(); ++axis)
    same_length(in[1]->shape[2 + axis], window.kernel[axis], "the weight does not have the kernel's shape");
}

void check_bias(const TensorType* bias, const TensorType& result) {
  if (!bias) return;
  require(bias->dtype == result.dtype && bias->rank() == 1, "the bias must be a vector");
  same_length(bias->shape[0], result.shape[1], "the bias must have an element for each output");
}

std::vector<double> filled_with_bias(const TensorView& bias, const TensorView& out) {
  std::vector<double> sums(out.size());
  if (!bias.data) return sums;
  const std::vector<double> biases = load<double>(bias);
  for (size_t i = 0, plane = plane_size(out); i < sums.size(); ++i) sums[i] = biases[i / plane % biases.size()];
  return sums;
}

// Calls `body(narrow, weight, wide)` with flat positions for each product of a Conv from `wide` to `narrow`.
template <class Body>
void for_each_product(const std::vector<WindowAxis>& axes, const TensorView& wide, const TensorView& weight,
                      const TensorView& narrow, int64_t groups, const Body& body) {
  if (wide.size() == 0 || weight.size() == 0 || narrow.size() == 0) return;
  const int64_t outputs = weight.shape[0];
  const int64_t depth = weight.shape[1];
  const int64_t wide_plane = plane_size(wide);
  const int64_t narrow_plane = plane_size(narrow);
  const int64_t kernel_size = plane_size(weight);
  slide(axes, [&](int64_t place, const std::vector<Tap>& taps, int64_t) {
    for (int64_t line = 0; line < narrow.shape[0] * outputs; ++line) {
      const int64_t first_channel = line / (outputs / groups) * depth;
      for (int64_t channel = 0; channel < depth; ++channel)
        for (const Tap& tap : taps)
          body(line * narrow_plane + place, (line % outputs * depth + channel) * kernel_size + tap.weight,
               (first_channel + channel) * wide_plane + tap.input);
    }
  });
}

}  // namespace

void WindowSpec::check(const TensorType& x) const {
  const size_t count = kernel.size();
  require(count > 0 && x.shape.size() == 2 + count, "the input must be [batch, channels] and the kernel's axes");
  require(all_within(kernel, count, 1, kMaxKernel) && all_within(strides, count, 1, kMaxWindowSetting) &&
              all_within(dilations, count, 1, kMaxWindowSetting) && all_within(pads, 2 * count, 0, kMaxKernel),
          "the kernel, strides, dilations or pads are out of range, or do not fit each other");
  require(auto_pad == "NOTSET" || auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER", "auto_pad is unknown");
  for (const Dim& dim : x.shape) require(dim.known().value_or(0) <= kMaxElements, "the input is too large");
}

WindowAxis WindowSpec::along(size_t axis, int64_t inputs) const {
  WindowAxis way{inputs, 0, kernel[axis], strides[axis], dilations[axis], pads[axis], pads[kernel.size() + axis]};
  const int64_t reach = (way.kernel - 1) * way.dilation + 1;
  if (auto_pad != "NOTSET") {
    way.outputs = ceil_div(inputs, way.stride);
    const int64_t total = std::max<int64_t>((way.outputs - 1) * way.stride + reach - inputs, 0);
    way.before = (total + (auto_pad == "SAME_LOWER")) / 2;
    way.after = total - way.before;
    return way;
  }
  const int64_t room = inputs + way.before + way.after - reach + (ceil_mode ? way.stride - 1 : 0);
  require(room >= 0, "the window is larger than the padded input");
  way.outputs = room / way.stride + 1;
  if (ceil_mode && (way.outputs - 1) * way.stride >= inputs + way.before) --way.outputs;
  return way;
}

Shape WindowSpec::output_shape(const TensorType& x) const {
  Shape shape = x.shape;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    Dim& length = shape[2 + axis];
    if (length.known())
      length = along(axis, *length.known()).outputs;
    else if (strides[axis] > 1 || ceil_mode)
      length = Dim::unknown();
    else if (auto_pad == "NOTSET")
      length = length + (pads[axis] + pads[kernel.size() + axis] - (kernel[axis] - 1) * dilations[axis]);
  }
  return shape;
}

TensorType Conv::infer(OperandTypes in) const {
  if (in[1]->rank() == 2) {
    require(groups == 1 && in[1]->shape[0].known() > 0 && float_width(*in[1]) == float_width(Patches{window}.infer(in)),
            "a matrix needs one group, and a column for each tap of each channel");
  } else {
    check_filter(in, window, groups);
    same_length(in[0]->shape[1], in[1]->shape[1] * groups, "the weight does not have the input's channels");
  }
  TensorType result{in[0]->dtype, window.output_shape(*in[0])};
  result.shape[1] = in[1]->shape[0];
  check_bias(in[2], result);
  return result;
}

void Conv::evaluate(Views in, Views out) const {
  const std::vector<double> x = load<double>(in[0]);
  const std::vector<double> weights = load<double>(in[1]);
  Index filter{in[1].shape[0], in[0].shape[1] / groups};
  filter.insert(filter.end(), window.kernel.begin(), window.kernel.end());
  const int64_t taps = element_count(window.kernel);
  const auto in_matrix = [&](int64_t at) {
    return (at / taps / filter[1] * taps + at % taps) * filter[1] + at / taps % filter[1];
  };
  std::vector<double> sums = filled_with_bias(in[2], out[0]);
  for_each_product(window_axes(window, in[0]), in[0], {nullptr, in[1].dtype, filter}, out[0], groups,
                   [&](int64_t to, int64_t weight, int64_t from) {
                     sums[to] += weights[in[1].shape.size() == 2 ? in_matrix(weight) : weight] * x[from];
                   });
  store(sums, out[0]);
}

Values Conv::decompose(Graph& graph, const Values& in) const {
  if (in[1]->type.rank() != 2) return {};
  Shape shape{in[1]->shape()[0]};
  shape.insert(shape.end(), window.kernel.begin(), window.kernel.end());
  shape.push_back(in[0]->shape()[1]);
  return graph.add_node(*this, {in[0], Term{&graph, in[1]}.reshape(shape).move_axis(-1, 1).value, in[2]});
}

TensorType Patches::infer(OperandTypes in) const {
  window.check(*in[0]);
  require(in[0]->dtype == DType::f32, "the images must be f32");
  Shape shape = window.output_shape(*in[0]);
  shape.push_back(shape[1] * element_count(window.kernel));
  shape.erase(shape.begin() + 1);
  return {DType::f32, shape};
}

void Patches::evaluate(Views in, Views out) const {
  const int64_t channels = in[0].shape[1];
  const int64_t plane = plane_size(in[0]);
  const int64_t places = out[0].rows() / out[0].shape[0];
  std::fill_n(out[0].as<float>(), out[0].size(), 0.0F);
  for (int64_t image = 0; image < in[0].shape[0]; ++image) {
    const float* x = in[0].as<float>() + image * channels * plane;
    slide(window_axes(window, in[0]), [&](int64_t place, const std::vector<Tap>& taps, int64_t) {
      float* row = out[0].as<float>() + (image * places + place) * out[0].columns();
      for (const Tap& tap : taps)
        for (int64_t channel = 0; channel < channels; ++channel)
          row[tap.weight * channels + channel] = x[channel * plane + tap.input];
    });
  }
}

WindowAxis ConvTranspose::along(size_t axis, int64_t length) const {
  WindowAxis way{0,
                 length,
                 window.kernel[axis],
                 window.strides[axis],
                 window.dilations[axis],
                 window.pads[axis],
                 window.pads[window.kernel.size() + axis]};
  const int64_t full = (length - 1) * way.stride + (way.kernel - 1) * way.dilation + 1 + output_padding[axis];
  way.inputs = full - way.before - way.after;
  if (!output_sizes.empty() || window.auto_pad != "NOTSET") {
    way.inputs = output_sizes.empty() ? length * way.stride : output_sizes[axis];
    const int64_t total = std::max<int64_t>(full - way.inputs, 0);
    way.before = (total + (window.auto_pad != "SAME_UPPER")) / 2;
    way.after = total - way.before;
  }
  return way;
}

TensorType ConvTranspose::infer(OperandTypes in) const {
  check_filter(in, window, groups);
  const size_t count = window.kernel.size();
  require(all_within(output_padding, count, 0, kMaxWindowSetting) &&
              (output_sizes.empty() || all_within(output_sizes, count, 0, kMaxElements)),
          "the output's padding or sizes are out of range");
  same_length(in[0]->shape[1], in[1]->shape[0], "the weight does not have the input's channels");
  TensorType result{in[0]->dtype, {in[0]->shape[0], in[1]->shape[1] * groups}};
  for (size_t axis = 0; axis < count; ++axis) {
    const int64_t at_zero = along(axis, 0).inputs;
    result.shape.push_back(in[0]->shape[2 + axis] * (along(axis, 1).inputs - at_zero) + at_zero);
    require(result.shape.back().known().value_or(0) >= 0, "the padding is larger than the result");
  }
  check_bias(in[2], result);
  return result;
}

void ConvTranspose::evaluate(Views in, Views out) const {
  const std::vector<double> x = load<double>(in[0]);
  const std::vector<double> weights = load<double>(in[1]);
  std::vector<double> sums = filled_with_bias(in[2], out[0]);
  for_each_product(window_axes(*this, in[0]), out[0], in[1], in[0], groups,
                   [&](int64_t from, int64_t weight, int64_t to) { sums[to] += weights[weight] * x[from]; });
  store(sums, out[0]);
}

TensorType Pool::infer(OperandTypes in) const {
  window.check(*in[0]);
  require(
      function == "max" || function == "argmax" || function == "sum" || function == "mean" || function == "padded_mean",
      "the function is unknown");
  require(is_float(in[0]->dtype) || size_of(in[0]->dtype) <= 4, "the integers are too wide");
  return {function == "argmax" ? DType::i64 : in[0]->dtype, window.output_shape(*in[0])};
}

void Pool::evaluate(Views in, Views out) const {
  const std::vector<double> x = load<double>(in[0]);
  std::vector<double> results(out[0].size());
  const int64_t in_plane = plane_size(in[0]);
  const int64_t out_plane = plane_size(out[0]);
  const std::string_view kind = function;
  slide(window_axes(window, in[0]), [&](int64_t place, const std::vector<Tap>& taps, int64_t padded_count) {
    for (int64_t line = 0; line < out[0].shape[0] * out[0].shape[1]; ++line) {
      double sum = 0;
      int64_t best = -1;
      for (const Tap& tap : taps) {
        const int64_t at = line * in_plane + tap.input;
        sum += x[at];
        if (best < 0 || x[at] > x[best] || std::isnan(x[at])) best = at;
      }
      const auto count = static_cast<double>(kind == "sum" ? 1 : kind == "mean" ? std::ssize(taps) : padded_count);
      results[line * out_plane + place] = kind == "max"      ? (best < 0 ? -HUGE_VAL : x[best])
                                          : kind == "argmax" ? static_cast<double>(best)
                                                             : sum / count;
    }
  });
  store(results, out[0]);
}

}  // namespace planish
