#pragma once

#include "backends/cpu/kernels.h"
#include "ops/convolution.h"

namespace planish::cpu {

/// A window's way over one or two spatial axes. One counts as a single row.
struct Plane {
  WindowAxis down{1, 1, 1, 1, 1, 0, 0};
  WindowAxis across;

  template <class Spec>
  Plane(const Spec& spec, const TensorView& x) : across(spec.along(x.shape.size() - 3, x.columns())) {
    if (x.shape.size() == 4) down = spec.along(0, x.shape[2]);
  }
  static Plane of_channels_last(const WindowSpec& spec, const TensorView& x) {
    const std::array shape{x.shape[0], x.columns(), x.shape[1], x.shape[2]};
    return {spec, {nullptr, x.dtype, std::span(shape).first(x.shape.size())}};
  }
  int64_t inputs() const { return down.inputs * across.inputs; }
  int64_t outputs() const { return down.outputs * across.outputs; }
  int64_t taps() const { return down.kernel * across.kernel; }

  /// For each tap and each of 16 outputs from `first` on, the input that it reads, or -1.
  void find_inputs(int64_t first, int64_t* places) const {
    for (int64_t lane = 0; lane < kPanelWidth; ++lane) {
      for (int64_t tap = 0; tap < taps(); ++tap) {
        const int64_t y = down.input_at((first + lane) / across.outputs, tap / across.kernel);
        const int64_t x = across.input_at((first + lane) % across.outputs, tap % across.kernel);
        const bool is_inside = first + lane < outputs() && y >= 0 && y < down.inputs && x >= 0 && x < across.inputs;
        places[tap * kPanelWidth + lane] = is_inside ? y * across.inputs + x : -1;
      }
    }
  }
};

/// Each element of `side` meets all the weights of one index along the filter's first axis.
inline Work filter_work(const TensorView& side, const TensorView& filter) {
  const int64_t weights = filter.size() / std::max<int64_t>(filter.shape[0], 1);
  return {2.0 * static_cast<double>(side.size() * weights)};
}

inline bool is_f32_plane(const Node& node) { return takes_plain_f32(node) && node.inputs[0]->type.rank() <= 4; }

inline bool is_dense_pool(const Node& node) {
  const Pool& pool = *node.op.as<Pool>();
  return is_f32_plane(node) && pool.function != "argmax" && pool.function != "sum" &&
         std::ranges::max(pool.window.dilations) == 1;
}

/// For a Conv: its weight is plain too, and no matrix.
inline bool filters_f32_plane(const Node& node) { return is_f32_plane(node) && node.inputs[1]->type.rank() > 2; }

}  // namespace planish::cpu
