#include "ops/sampling.h"

#include <cmath>

#include "base/memory.h"
#include "ops/checks.h"
#include "ops/indexing.h"
#include "ops/numbers.h"

namespace planish {
namespace {

constexpr double kFarthestPlace = 1e15;  // still an exact integer

void require_among(const std::string& value, std::initializer_list<std::string_view> known) {
  if (!std::ranges::count(known, value)) fail("planish has no '{}' mode", value);
}

// The neighbours of a place, which may lie outside the axis. `stretch` widens the filter.
std::vector<Share> neighbours(double place, bool is_cubic, double a, double stretch = 1) {
  const double reach = (is_cubic ? 2 : 1) * stretch;
  std::vector<Share> shares;
  for (auto index = static_cast<int64_t>(std::floor(place - reach)) + 1; static_cast<double>(index) < place + reach;
       ++index) {
    const double d = std::abs(static_cast<double>(index) - place) / stretch;
    const double weight = !is_cubic ? 1 - d
                          : d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
                                    : a * (((d - 5) * d + 8) * d - 4);
    if (weight != 0) shares.push_back({index, weight});
  }
  return shares;
}

// Scales are f32, and mean what f32 arithmetic makes of them: 10 * 0.7 is 7, where double would fall just short.
// Beyond its whole numbers, f32 would lose places instead.
double as_in_f32(double number) {
  constexpr double kLargest = 1 << 22;
  return std::abs(number) < kLargest ? static_cast<float>(number) : number;
}

// For each of `op.axes`.
std::vector<double> resize_scales(const Resize& op, std::span<const int64_t> shape, std::vector<double> given,
                                  bool are_sizes) {
  if (!are_sizes) return given;
  for (size_t index = 0; index < given.size(); ++index)
    given[index] /= static_cast<double>(std::max<int64_t>(shape[op.axes[index]], 1));
  if (op.aspect != "stretch" && !given.empty())
    std::ranges::fill(given, op.aspect == "not_larger" ? std::ranges::min(given) : std::ranges::max(given));
  return given;
}

struct ResizedAxis {
  const Resize& op;
  double inputs;
  double outputs;
  double scale;
  double region_start;
  double region_end;

  // Only the choice of a neighbour can turn on the last bit.
  double unscaled(double place) const {
    if (op.mode != "nearest") return place / scale;
    return as_in_f32(place / as_in_f32(scale));
  }

  double source_of(double output) const {
    const double exact = scale * inputs;
    const double centred = unscaled(output + 0.5) - 0.5;
    if (op.coordinates == "asymmetric") return unscaled(output);
    if (op.coordinates == "tf_half_pixel_for_nn") return unscaled(output + 0.5);
    if (op.coordinates == "align_corners") return outputs == 1 ? 0 : output * (inputs - 1) / (outputs - 1);
    if (op.coordinates == "pytorch_half_pixel") return outputs == 1 ? 0 : centred;
    if (op.coordinates == "half_pixel_symmetric") return centred + inputs / 2 * (1 - outputs / exact);
    if (op.coordinates != "tf_crop_and_resize") return centred;
    return (inputs - 1) * (region_start + (region_end - region_start) * (outputs == 1 ? 0.5 : output / (outputs - 1)));
  }

  double nearest_to(double place) const {
    if (op.rounding == "round_prefer_floor") return std::ceil(place - 0.5);
    if (op.rounding == "round_prefer_ceil") return std::floor(place + 0.5);
    return op.rounding == "ceil" || (op.rounding == "by_direction" && scale < 1) ? std::ceil(place) : std::floor(place);
  }

  // Empty for a place outside the region.
  std::vector<Share> shares_of(int64_t output) const {
    const double place = source_of(static_cast<double>(output));
    if (op.coordinates == "tf_crop_and_resize" && (std::isnan(place) || place < 0 || place > inputs - 1)) return {};
    require(std::abs(place) < kFarthestPlace, "a scale is out of range");
    std::vector<Share> shares = op.mode == "nearest" ? std::vector<Share>{{static_cast<int64_t>(nearest_to(place)), 1}}
                                                     : neighbours(place, op.mode == "cubic", op.cubic_a,
                                                                  op.antialias ? std::max(1 / scale, 1.0) : 1);
    const auto last = static_cast<int64_t>(inputs) - 1;
    if (op.exclude_outside && op.mode != "nearest")
      std::erase_if(shares, [&](const Share& share) { return share.index < 0 || share.index > last; });
    double total = 0;
    for (const Share& share : shares) total += share.weight;
    for (Share& share : shares) share = {std::clamp<int64_t>(share.index, 0, last), share.weight / total};
    return shares;
  }
};

std::vector<Share> grid_shares(const GridSample& op, double coordinate, int64_t length) {
  const auto size = static_cast<double>(length);
  const double place = op.align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (std::isnan(place)) return {{0, NAN}};
  const double near = std::clamp(place, -kFarthestPlace, kFarthestPlace);
  std::vector<Share> shares =
      op.mode == "nearest" ? std::vector<Share>{{std::llrint(near), 1}} : neighbours(near, op.mode == "cubic", -0.75);
  if (op.padding == "zeros")
    std::erase_if(shares, [&](const Share& share) { return share.index < 0 || share.index >= length; });
  const int64_t period = op.align_corners ? std::max<int64_t>(2 * length - 2, 1) : 2 * length;
  for (Share& share : shares) {
    const int64_t phase = (share.index % period + period) % period;
    const int64_t reflected = phase < length ? phase : period - phase - !op.align_corners;
    share.index = op.padding == "border" ? std::clamp<int64_t>(share.index, 0, length - 1) : reflected;
  }
  return shares;
}

}  // namespace

bool leaves_axis_unchanged(const Mixtures& mixtures, int64_t length) {
  for (int64_t output = 0; const std::vector<Share>& shares : mixtures)
    if (shares.size() != 1 || shares[0].index != output++) return false;
  return std::ssize(mixtures) == length;
}

TensorType Resize::infer(OperandTypes in) const {
  require_among(mode, {"nearest", "linear", "cubic"});
  require_among(coordinates, {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                              "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  require_among(rounding, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "by_direction"});
  require_among(aspect, {"stretch", "not_larger", "not_smaller"});
  require(is_float(in[0]->dtype) || (mode == "nearest" && size_of(in[0]->dtype) <= 4),
          "planish interpolates only floats");
  require(!in[kScales] != !in[kSizes], "it takes either scales or sizes");
  const TensorType& list = *in[in[kSizes] ? kSizes : kScales];
  same_length(product(list.shape), std::ssize(axes), "each axis needs a scale or a size");
  if (coordinates == "tf_crop_and_resize")
    same_length(in[kRegion] ? product(in[kRegion]->shape) : 0, 2 * std::ssize(axes), "each axis needs a region");
  for (const int64_t axis : axes)
    require(axis >= 0 && axis < in[0]->rank() && std::ranges::count(axes, axis) == 1, "the axes are out of range");

  TensorType result{in[0]->dtype, in[0]->shape};
  const auto fixed = fixed_shape(in[0]->shape);
  std::vector<double> scales;
  if (list.elements && (fixed || !in[kSizes]))
    scales = resize_scales(*this, fixed.value_or(Index{}), known_numbers(list), in[kSizes]);
  for (size_t index = 0; index < axes.size(); ++index) {
    Dim& length = result.shape[axes[index]];
    require(scales.empty() || (scales[index] >= 0 && scales[index] <= kMaxElements),
            "a scale or a size is out of range");
    if (in[kSizes] && aspect == "stretch") {
      length = listed(list)[index].value_or(Dim::unknown());
    } else if (!scales.empty() && length.known()) {
      const double exact = as_in_f32(scales[index] * static_cast<double>(*length.known())) + (in[kSizes] ? 0.5 : 0);
      require(exact <= kMaxElements, "the result is too large");
      length = static_cast<int64_t>(exact);
    } else {
      const bool is_whole = !scales.empty() && scales[index] == std::floor(scales[index]);
      length = is_whole ? length * static_cast<int64_t>(scales[index]) : Dim::unknown();
    }
  }
  return result;
}

Mixtures Resize::mixtures(Views in, size_t index, int64_t outputs) const {
  require(in[0].size() > 0, "an empty tensor cannot grow");
  const bool has_sizes = in[kSizes].data != nullptr;
  const std::vector<double> scales =
      resize_scales(*this, in[0].shape, load<double>(in[has_sizes ? kSizes : kScales]), has_sizes);
  const std::vector<double> region =
      coordinates == "tf_crop_and_resize" ? load<double>(in[kRegion]) : std::vector<double>(2 * axes.size());
  const ResizedAxis way{*this,
                        static_cast<double>(in[0].shape[axes[index]]),
                        static_cast<double>(outputs),
                        scales[index],
                        region[index],
                        region[axes.size() + index]};
  constexpr uint64_t kBytesPerMixture = 128;
  require_memory(outputs * kBytesPerMixture);
  Mixtures all(outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    check_interrupt();
    all[output] = way.shares_of(output);
  }
  return all;
}

void Resize::evaluate(Views in, Views out) const {
  std::vector<double> x = load<double>(in[0]);
  Index shape(in[0].shape.begin(), in[0].shape.end());
  for (size_t index = 0; index < axes.size(); ++index) {
    const AxisSplit from(shape, axes[index]);
    shape[axes[index]] = out[0].shape[axes[index]];
    const AxisSplit to(shape, axes[index]);
    const Mixtures all = mixtures(in, index, to.length);
    std::vector<double> resized(element_count(shape));
    for (int64_t output = 0; output < to.length; ++output) {
      check_interrupt();
      const std::vector<Share>& shares = all[output];
      for (int64_t line = 0; line < to.lines(); ++line) {
        double sum = shares.empty() ? extrapolation : 0;
        for (const Share& share : shares) sum += share.weight * x[from.in_line(line, share.index)];
        resized[to.in_line(line, output)] = sum;
      }
    }
    x = std::move(resized);
  }
  store(x, out[0]);
}

TensorType GridSample::infer(OperandTypes in) const {
  require_among(mode, {"nearest", "linear", "cubic"});
  require_among(padding, {"zeros", "border", "reflection"});
  const char* need = "it takes floats [batch, channels, spatial...] and a grid [batch, places..., spatial axes]";
  require(is_float(in[0]->dtype) && in[0]->rank() > 2 && in[0]->rank() < 8 && in[1]->rank() == in[0]->rank(), need);
  same_length(in[1]->shape.back(), in[0]->rank() - 2, need);
  TensorType result{in[0]->dtype, {same_length(in[0]->shape[0], in[1]->shape[0], need), in[0]->shape[1]}};
  result.shape.insert(result.shape.end(), in[1]->shape.begin() + 1, in[1]->shape.end() - 1);
  return result;
}

void GridSample::evaluate(Views in, Views out) const {
  require(in[0].size() > 0, "an empty tensor cannot be sampled");
  const std::vector<double> x = load<double>(in[0]);
  const std::vector<double> grid = load<double>(in[1]);
  const AxisSplit from(in[0].shape, 1);
  const AxisSplit to(out[0].shape, 1);
  const int64_t count = in[1].columns();
  std::vector<double> sums(out[0].size());
  for (int64_t place = 0; place < to.lines(); ++place) {
    std::vector<Share> shares{{0, 1}};
    for (int64_t axis = 0; axis < count; ++axis) {
      const int64_t length = in[0].shape[2 + axis];
      std::vector<Share> joined;
      for (const Share& next : grid_shares(*this, grid[(place + 1) * count - 1 - axis], length))
        for (const Share& share : shares)
          joined.push_back({share.index * length + next.index, share.weight * next.weight});
      shares = std::move(joined);
    }
    for (int64_t channel = 0; channel < to.length; ++channel)
      for (const Share& share : shares)
        sums[to.in_line(place, channel)] += share.weight * x[from.at(place / to.inner, channel, share.index)];
  }
  store(sums, out[0]);
}

}  // namespace planish
