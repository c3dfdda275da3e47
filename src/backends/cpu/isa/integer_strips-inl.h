#pragma once

// Float activations times weights in planish's own integer encodings.

#include "backends/cpu/isa/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

/// code_quad() for each output of a strip, from the one that `stored` points at.
template <int kBits>
HWY_INLINE auto code_quads(const uint32_t* stored, int step) {
  const hn::RebindToUnsigned<Floats> words;
  auto quad = hn::Zero(words);
  int low_bit = 0;
  PLANISH_UNROLL
  for (const int width : {8, 4, 2, 1}) {
    if (!(kBits & width)) continue;
    const auto word = hn::LoadU(words, stored + (low_bit + step * width / 8) * kStripWidth);
    const auto plane = hn::ShiftRightSame(word, step * width % 8) & hn::Set(words, ((1U << width) - 1) * 0x01010101U);
    quad |= hn::ShiftLeftSame(plane, low_bit);
    low_bit += width;
  }
  return quad;
}

/// Calls `body(k, codes)` for the 32 inputs of a group, with the codes of the outputs from `lane` on.
template <int kBits, class Body>
HWY_INLINE void for_group_codes(const IntegerStrip& strip, int64_t group, int lane, const Body& body) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::RebindToSigned<Floats> integers;
  const uint32_t* stored = strip.words(group) + lane;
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

HWY_INLINE FloatVector group_scales(const IntegerStrip& strip, int64_t group, int lane) {
  const auto narrow = hn::LoadU(hn::Rebind<int8_t, Floats>{}, strip.scales(group) + lane);
  return hn::ConvertTo(Floats{}, hn::PromoteTo(hn::RebindToSigned<Floats>{}, narrow));
}

void dot_integer_strip(const IntegerStrip& strip, const float* x, float* y) {
  const Floats d;
  std::fill_n(y, kStripWidth, 0.0F);
  strip.with_bits([&](auto bits) HWY_ATTR {
    for (int64_t group = 0; group < strip.groups; ++group) {
      for (int lane = 0; lane < kStripWidth; lane += kLanes) {
        FloatVector sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
        for_group_codes<bits>(strip, group, lane, [&](int k, FloatVector codes) HWY_ATTR {
          sums[k % 4] = hn::MulAdd(codes, hn::Set(d, x[group * kGroup + k]), sums[k % 4]);
        });
        const FloatVector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        hn::StoreU(hn::MulAdd(sum, group_scales(strip, group, lane), hn::LoadU(d, y + lane)), d, y + lane);
      }
    }
  });
}

void expand_integer_strip(const IntegerStrip& strip, float* out) {
  strip.with_bits([&](auto bits) HWY_ATTR {
    for (int64_t group = 0; group < strip.groups; ++group) {
      for (int lane = 0; lane < kStripWidth; lane += kLanes) {
        const FloatVector scales = group_scales(strip, group, lane);
        for_group_codes<bits>(strip, group, lane, [&](int k, FloatVector codes) HWY_ATTR {
          hn::StoreU(codes * scales, Floats{}, out + (group * kGroup + k) * kStripWidth + lane);
        });
      }
    }
  });
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
