// The gradients of the operators in convolution.h. A Conv and a ConvTranspose each take the other's back.

#include "ops/convolution.h"
#include "ops/gradient.h"

namespace planish {
namespace {

// `window` with the padding that the operator finds for x, so that another operator can use the same.
template <class Sliding>
WindowSpec with_found_pads(const Backward& pass, const Sliding& sliding, WindowSpec window, bool pads_follow_size) {
  const Shape& shape = pass.in(0).shape();
  const size_t count = window.kernel.size();
  for (size_t axis = 0; axis < count && (pads_follow_size || window.auto_pad != "NOTSET"); ++axis) {
    const std::optional<int64_t> length = shape[2 + axis].known();
    if (!length && (pads_follow_size || window.strides[axis] > 1))
      pass.refuse("when its padding depends on a size that is not fixed");
    const WindowAxis way = sliding.along(axis, length.value_or(1));
    window.pads[axis] = way.before;
    window.pads[count + axis] = way.after;
  }
  window.auto_pad = "NOTSET";
  return window;
}

// Adds the filter, times each element of `seed`, at the place in the first operand that the window read.
void spread_back(const Backward& pass, const WindowSpec& spec, int64_t groups, Term seed, Term filter) {
  const Term x = pass.in(0);
  const size_t count = spec.kernel.size();
  ConvTranspose back{with_found_pads(pass, spec, spec, false), groups, Index(count)};
  back.window.ceil_mode = 0;
  Index open_axes;
  for (size_t axis = 0; axis < count; ++axis) {
    int64_t& after = back.window.pads[count + axis];
    if (const std::optional<int64_t> length = x.shape()[2 + axis].known()) {
      const int64_t missing = *length - back.along(axis, spec.along(axis, *length).outputs).inputs;
      back.output_padding[axis] = std::max<int64_t>(missing, 0);
      after += std::max<int64_t>(-missing, 0);
    } else if (spec.strides[axis] > 1) {  // the last window may stop short of the end
      back.output_padding[axis] = spec.strides[axis] - 1;
      after = 0;
      open_axes.push_back(static_cast<int64_t>(2 + axis));
    }
  }
  Term spread = seed.apply(back, filter);
  for (const int64_t axis : open_axes) spread = spread.slice(axis, 0, x.size(axis));
  pass.give(0, spread);
}

int64_t fixed_channels(const Backward& pass, Term images) {
  if (!images.shape()[1].known()) pass.refuse("when the number of channels is not fixed");
  return *images.shape()[1].known();
}

// For a Conv from `wide` to `narrow`: the products of each output with what its window saw, summed over all places, as
// [outputs, taps, channels of a group].
Term window_products(const Backward& pass, const WindowSpec& window, int64_t groups, Term wide, Term narrow) {
  const int64_t taps = element_count(window.kernel);
  const int64_t depth = fixed_channels(pass, wide) / groups;
  const int64_t outputs = fixed_channels(pass, narrow);
  const Term seen = wide.apply(Patches{window}).reshape_to({-1, taps, groups, depth}).move_axis(2, 0);
  const Term by_output = narrow.move_axis(1, 0).reshape_to({groups, outputs / groups, -1});
  return by_output.apply(MatMul{}, seen.reshape_to({groups, -1, taps * depth})).reshape({outputs, taps, depth});
}

void give_channel_sums(const Backward& pass) {
  Index axes = axes_between(1, pass.seed().rank());
  axes[0] = 0;
  pass.give(2, pass.seed().reduce("Add", axes));
}

}  // namespace

void Conv::gradient(Backward& pass) const {
  const Term weight = pass.in(1);
  const bool is_matrix = weight.rank() == 2;
  if (pass.wants(0) && is_matrix) {
    Shape shape{weight.shape()[0]};
    shape.insert(shape.end(), window.kernel.begin(), window.kernel.end());
    shape.push_back(pass.in(0).shape()[1]);
    const Term matrix = weight.value->constant ? decoded_rows(weight, 0, *shape[0].known()) : weight;
    spread_back(pass, window, groups, pass.seed(), matrix.reshape(shape).move_axis(-1, 1));
  } else if (pass.wants(0)) {
    spread_back(pass, window, groups, pass.seed(), weight);
  }
  if (pass.wants(1)) {
    const Term products = window_products(pass, window, groups, pass.in(0), pass.seed());
    pass.give(1, is_matrix ? products : products.move_axis(2, 1));
  }
  give_channel_sums(pass);
}

void ConvTranspose::gradient(Backward& pass) const {
  const Term x = pass.in(0);
  const WindowSpec forward = with_found_pads(pass, *this, window, !output_sizes.empty() || window.auto_pad != "NOTSET");
  for (size_t axis = 0; axis < forward.kernel.size(); ++axis)
    if (output_padding[axis] >= forward.strides[axis]) pass.refuse("when it pads its output by a stride or more");
  pass.give(0, pass.seed().apply(Conv{forward, groups}, pass.in(1)));
  if (pass.wants(1)) pass.give(1, window_products(pass, forward, groups, pass.seed(), x).move_axis(2, 1));
  give_channel_sums(pass);
}

void Pool::gradient(Backward& pass) const {
  const Term x = pass.in(0);
  if (function == "max") return pass.give_at(x.apply(Pool{window, "argmax"}), pass.seed());
  Term seed = pass.seed();
  if (function != "sum") {
    const Term ones = filled_like(x, 1);
    seed = seed * (ones.apply(*this) / ones.apply(Pool{window, "sum"}).call("Max", x.scalar(1)));
  }
  const int64_t channels = fixed_channels(pass, x);
  Index filter{channels, 1};
  filter.insert(filter.end(), window.kernel.begin(), window.kernel.end());
  spread_back(pass, window, channels, seed, x.scalar(1).expand(x.integers(filter)));
}

}  // namespace planish
