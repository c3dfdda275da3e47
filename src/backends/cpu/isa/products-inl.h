#pragma once

// Matrix products with float activations.

#include "backends/cpu/isa/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

// Twelve sums hide the latency. With two weights and an activation they fill AVX2's sixteen registers.
constexpr int kTileRows = kPanelVectors == 1 ? 12 : 6;

template <int kRows, class B>
HWY_INLINE void product_tile(const PanelProduct& p, int64_t first_row) {
  const Floats d;
  const FloatRows c = p.c.from(first_row);
  FloatVector sums[kRows][kPanelVectors];
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    PLANISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v)
      sums[r][v] = p.accumulate ? hn::LoadU(d, c.row(r) + v * kLanes) : hn::Zero(d);
  }
  const float* a = p.a + first_row * p.a_row;
  const B* b = static_cast<const B*>(p.b);
  for (int64_t k = 0; k < p.depth; ++k, a += p.a_step, b += p.b_step) {
    FloatVector weights[kPanelVectors];
    PLANISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) weights[v] = load_floats(d, b + v * kLanes);
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const FloatVector x = hn::Set(d, a[r * p.a_row]);
      PLANISH_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
    }
  }
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    PLANISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) hn::StoreU(sums[r][v], d, c.row(r) + v * kLanes);
  }
}

template <int kRows, class B>
void product_tiles(const PanelProduct& shared, int64_t row) {
  const PanelProduct p = shared;  // a copy cannot alias the results
  for (; row + kRows <= p.rows; row += kRows) product_tile<kRows, B>(p, row);
  if constexpr (kRows > 1)
    if (row < p.rows) product_tiles<kRows - 1, B>(p, row);
}

void multiply_panel(const PanelProduct& p) {
  if (p.b_type == DType::f16) return product_tiles<kTileRows, Half>(p, 0);
  product_tiles<kTileRows, float>(p, 0);
}

template <int kRows, class W>
HWY_INLINE void dot_tile(const W* w, int64_t stride, int64_t depth, const float* x, float* y) {
  const Floats d;
  FloatVector sums[kRows];
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) sums[r] = hn::Zero(d);
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      __builtin_prefetch(w + (r + kRows) * stride + k);  // short rows end before the hardware sees a stream
      sums[r] = hn::MulAdd(hn::LoadU(d, x + k), load_floats(d, w + r * stride + k), sums[r]);
    }
  }
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    y[r] = lane_sum(d, sums[r]);
    for (int64_t rest = k; rest < depth; ++rest) y[r] += x[rest] * static_cast<float>(w[r * stride + rest]);
  }
}

void dot_float_rows(const FloatWeightRows& rows, const float* x, float* y) {
  with_typed_rows(rows, [&](const auto* w) HWY_ATTR {
    int64_t r = 0;
    for (; r + 4 <= rows.count; r += 4) dot_tile<4>(w + r * rows.stride, rows.stride, rows.depth, x, y + r);
    for (; r < rows.count; ++r) dot_tile<1>(w + r * rows.stride, rows.stride, rows.depth, x, y + r);
  });
}

void pack_float_columns(const FloatWeightRows& rows, int64_t first, float* panel) {
  with_typed_rows(rows, [&](const auto* w) HWY_ATTR {
    for (int64_t k = first; k < rows.depth; ++k)
      for (int64_t r = 0; r < kPanelWidth; ++r)
        panel[k * kPanelWidth + r] = r < rows.count ? static_cast<float>(w[r * rows.stride + k]) : 0;
  });
}

#if PLANISH_AVX2_OR_WIDER
template <class W>
HWY_INLINE void transpose_8x8(const W* from, int64_t stride, float* to) {
  using Vector = hn::Vec<EightFloats>;
  const EightFloats d;
  Vector v[8];
  PLANISH_UNROLL
  for (int r = 0; r < 8; ++r) v[r] = load_floats(d, from + r * stride);
  PLANISH_UNROLL
  for (int round = 0; round < 2; ++round) {  // two zips transpose each 4 x 4 quarter
    PLANISH_UNROLL
    for (Vector* q : {v, v + 4}) {
      const Vector zipped[4] = {hn::InterleaveLower(d, q[0], q[2]), hn::InterleaveUpper(d, q[0], q[2]),
                                hn::InterleaveLower(d, q[1], q[3]), hn::InterleaveUpper(d, q[1], q[3])};
      PLANISH_UNROLL
      for (int i = 0; i < 4; ++i) q[i] = zipped[i];
    }
  }
  PLANISH_UNROLL
  for (int k = 0; k < 4; ++k) {
    hn::StoreU(hn::ConcatLowerLower(d, v[k + 4], v[k]), d, to + k * kPanelWidth);
    hn::StoreU(hn::ConcatUpperUpper(d, v[k + 4], v[k]), d, to + (k + 4) * kPanelWidth);
  }
}
#endif

void pack_float_panel(const FloatWeightRows& rows, float* panel) {
  int64_t done = 0;
#if PLANISH_AVX2_OR_WIDER
  if (rows.count == kPanelWidth) done = rows.depth / 8 * 8;
  with_typed_rows(rows, [&](const auto* w) HWY_ATTR {
    for (const int64_t r : {0, 8})
      for (int64_t k = 0; k < done; k += 8)
        transpose_8x8(w + r * rows.stride + k, rows.stride, panel + k * kPanelWidth + r);
  });
#endif
  pack_float_columns(rows, done, panel);
}

/// code_quad() for each output of a panel, from the one that `stored` points at.
template <int kBits>
HWY_INLINE auto code_quads(const uint32_t* stored, int step) {
  const hn::RebindToUnsigned<Floats> words;
  auto quad = hn::Zero(words);
  int low_bit = 0;
  PLANISH_UNROLL
  for (const int width : {8, 4, 2, 1}) {
    if (!(kBits & width)) continue;
    const auto word = hn::LoadU(words, stored + (low_bit + step * width / 8) * kPanelWidth);
    const auto plane = hn::ShiftRightSame(word, step * width % 8) & hn::Set(words, ((1U << width) - 1) * 0x01010101U);
    quad |= hn::ShiftLeftSame(plane, low_bit);
    low_bit += width;
  }
  return quad;
}

/// Calls `body(k, codes)` for the 32 inputs of a group, with the codes of the outputs from `lane` on.
template <int kBits, class Body>
HWY_INLINE void for_group_codes(const IntegerPanel& panel, int64_t group, int lane, const Body& body) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::RebindToSigned<Floats> integers;
  const uint32_t* stored = panel.words(group) + lane;
  PLANISH_UNROLL
  for (int step = 0; step < kStepsPerGroup; ++step) {
    const auto quad = code_quads<kBits>(stored, step);
    PLANISH_UNROLL
    for (int byte = 0; byte < 4; ++byte) {
      const auto raised = hn::BitCast(integers, hn::ShiftRightSame(quad, 8 * byte) & hn::Set(words, 0xff));
      body(4 * step + byte, hn::ConvertTo(Floats{}, raised - hn::Set(integers, 1 << (kBits - 1))));
    }
  }
}

HWY_INLINE FloatVector group_scales(const IntegerPanel& panel, int64_t group, int lane) {
  const auto narrow = hn::LoadU(hn::Rebind<int8_t, Floats>{}, panel.scales(group) + lane);
  return hn::ConvertTo(Floats{}, hn::PromoteTo(hn::RebindToSigned<Floats>{}, narrow));
}

template <class Body>
HWY_INLINE void with_bits(int bits, const Body& body) {
  if (bits == 4) return body(std::integral_constant<int, 4>{});
  if (bits == 5) return body(std::integral_constant<int, 5>{});
  if (bits == 6) return body(std::integral_constant<int, 6>{});
  body(std::integral_constant<int, 8>{});
}

void dot_integer_panel(const IntegerPanel& panel, const float* x, float* y) {
  const Floats d;
  std::fill_n(y, kPanelWidth, 0.0F);
  with_bits(panel.bits, [&](auto bits) HWY_ATTR {
    for (int64_t group = 0; group < panel.groups; ++group) {
      for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
        FloatVector sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
        for_group_codes<bits>(panel, group, lane, [&](int k, FloatVector codes) HWY_ATTR {
          sums[k % 4] = hn::MulAdd(codes, hn::Set(d, x[group * kGroup + k]), sums[k % 4]);
        });
        const FloatVector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        hn::StoreU(hn::MulAdd(sum, group_scales(panel, group, lane), hn::LoadU(d, y + lane)), d, y + lane);
      }
    }
  });
}

void expand_integer_panel(const IntegerPanel& panel, float* out) {
  with_bits(panel.bits, [&](auto bits) HWY_ATTR {
    for (int64_t group = 0; group < panel.groups; ++group) {
      for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
        const FloatVector scales = group_scales(panel, group, lane);
        for_group_codes<bits>(panel, group, lane, [&](int k, FloatVector codes) HWY_ATTR {
          hn::StoreU(codes * scales, Floats{}, out + (group * kGroup + k) * kPanelWidth + lane);
        });
      }
    }
  });
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
