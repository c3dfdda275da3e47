#pragma once

// Float activations times weights in any packed encoding. A weight is its stored code times a slope plus an intercept,
// which are worked out from the levels a stretch of groups ahead.

#include "backends/cpu/isa/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using WordVector = hn::Vec<Words>;

constexpr int kStretchGroups = 16;
constexpr int kBytesAhead = 8192;

struct alignas(64) SpanFloats {
  float spans[2 * kStretchGroups][kPanelWidth];
};

template <class T>
HWY_INLINE FloatVector load_entries(const T* from) {
  if constexpr (std::is_integral_v<T>)
    return hn::ConvertTo(Floats{}, hn::PromoteTo(Integers{}, hn::LoadU(hn::Rebind<T, Floats>{}, from)));
  else
    return load_floats(Floats{}, from);
}

template <class T>
HWY_INLINE void apply_level(const uint8_t* panel, PanelFormat::Level level, uint32_t first, int count, bool multiplies,
                            SpanFloats& out) {
  const Floats d;
  const T* entry = reinterpret_cast<const T*>(panel + level.offset) + first / level.spans_per_entry * kPanelWidth;
  uint32_t left = level.spans_per_entry - first % level.spans_per_entry;
  for (int span = 0; span < count; ++span) {
    PLANISH_UNROLL
    for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
      const FloatVector value = load_entries(entry + lane);
      hn::Store(multiplies ? value * hn::Load(d, out.spans[span] + lane) : value, d, out.spans[span] + lane);
    }
    if (--left > 0) continue;
    left = level.spans_per_entry;
    entry += kPanelWidth;
  }
}

void multiply_levels(const uint8_t* panel, const std::vector<PanelFormat::Level>& levels, uint32_t first, int count,
                     SpanFloats& out) {
  for (bool multiplies = false; const PanelFormat::Level& level : levels) {
    if (level.dtype == DType::i8) apply_level<int8_t>(panel, level, first, count, multiplies, out);
    if (level.dtype == DType::u8) apply_level<uint8_t>(panel, level, first, count, multiplies, out);
    if (level.dtype == DType::f16) apply_level<Half>(panel, level, first, count, multiplies, out);
    if (level.dtype == DType::bf16) apply_level<BFloat16>(panel, level, first, count, multiplies, out);
    if (level.dtype == DType::f32) apply_level<float>(panel, level, first, count, multiplies, out);
    multiplies = true;
  }
}

struct Stretch {
  SpanFloats slopes;
  SpanFloats intercepts;
};

HWY_NOINLINE void prepare_stretch(const GeneralPanel& panel, int64_t first_group, int groups, Stretch& out) {
  const Floats d;
  const PanelFormat& format = panel.format;
  const auto first = static_cast<uint32_t>(first_group * format.spans_per_group);
  const int count = groups * format.spans_per_group;
  SpanFloats zero_points;
  multiply_levels(panel.data, format.scales, first, count, out.slopes);
  multiply_levels(panel.data, format.zero_points, first, count, zero_points);
  multiply_levels(panel.data, format.offsets, first, count, out.intercepts);
  const bool has_zero_points = !format.zero_points.empty();
  const bool has_offsets = !format.offsets.empty();
  const FloatVector raise = hn::Set(d, format.raise);
  for (int span = 0; span < count; ++span) {
    PLANISH_UNROLL
    for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
      float* intercept = out.intercepts.spans[span] + lane;
      const FloatVector zero = has_zero_points ? raise + hn::Load(d, zero_points.spans[span] + lane) : raise;
      const FloatVector offset = has_offsets ? hn::Load(d, intercept) : hn::Zero(d);
      hn::Store(hn::NegMulAdd(zero, hn::Load(d, out.slopes.spans[span] + lane), offset), d, intercept);
    }
  }
}

HWY_INLINE WordVector looked_up(const std::array<uint8_t, 16>& table, WordVector quad) {
#if HWY_TARGET == HWY_SCALAR
  uint32_t bytes = 0;
  for (int shift = 0; shift < 32; shift += 8) bytes |= uint32_t{table[quad.raw >> shift & 15]} << shift;
  return hn::Set(Words{}, bytes);
#else
  const hn::Repartition<uint8_t, Words> bytes;
  return hn::BitCast(Words{}, hn::TableLookupBytes(hn::LoadDup128(bytes, table.data()), hn::BitCast(bytes, quad)));
#endif
}

// From the top byte of each word. No step makes a subnormal float, which some processors take slowly or as zero.
HWY_INLINE FloatVector fp8_numbers(WordVector top) {
  const Floats d;
  const Words words;
  const auto fields = hn::ShiftRight<4>(top) & hn::Set(words, 0x7fU << 20);
  const FloatVector as_normal = hn::BitCast(d, fields + hn::Set(words, (127U - 7) << 23));
  const FloatVector as_subnormal = hn::MulAdd(as_normal, hn::Set(d, 2.0F), hn::Set(d, -0x1p-6F));
  return hn::CopySignToAbs(hn::Min(as_normal, as_subnormal), hn::BitCast(d, top));
}

template <Encoding::Codes kKind, int kWidth>
struct CodeForm {
  static constexpr Encoding::Codes kCodes = kKind;
  static constexpr int kBits = kWidth;
};

/// Calls `body(k, weights)` for the 32 inputs of a stretch's group, with the weights of the outputs from `lane` on.
template <class Form, class Body>
HWY_INLINE void for_group_weights(const PanelFormat& format, const uint32_t* words, const Stretch& stretch, int group,
                                  int lane, const Body& body) {
  const Floats d;
  PLANISH_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int span = group * format.spans_per_group + half * (format.spans_per_group - 1);
    const FloatVector slope = hn::Load(d, stretch.slopes.spans[span] + lane);
    const FloatVector intercept = hn::Load(d, stretch.intercepts.spans[span] + lane);
    // The lower three bytes of a quad are masked where they lie, and their slopes make up for that.
    const FloatVector slopes[4] = {slope, slope * hn::Set(d, 0x1p-8F), slope * hn::Set(d, 0x1p-16F), slope};
    PLANISH_UNROLL
    for (int step = half * kStepsPerGroup / 2; step < (half + 1) * kStepsPerGroup / 2; ++step) {
      WordVector quad = code_quads<Form::kBits>(words + lane, step);
      if constexpr (Form::kCodes == Encoding::Codes::iq4) quad = looked_up(format.table, quad);
      PLANISH_UNROLL
      for (int byte = 0; byte < 4; ++byte) {
        if constexpr (Form::kCodes == Encoding::Codes::fp8) {
          body(4 * step + byte, hn::MulAdd(fp8_numbers(hn::ShiftLeftSame(quad, 24 - 8 * byte)), slope, intercept));
        } else {
          const WordVector code = byte == 3 ? hn::ShiftRight<24>(quad) : quad & hn::Set(Words{}, 0xffU << 8 * byte);
          body(4 * step + byte, hn::MulAdd(hn::ConvertTo(d, hn::BitCast(Integers{}, code)), slopes[byte], intercept));
        }
      }
    }
  }
}

template <int kBits = 8, class Body>
HWY_INLINE void with_code_form(const PanelFormat& format, const Body& body) {
  using enum Encoding::Codes;
  if constexpr (kBits == 8) {
    if (format.codes == fp8) return body(CodeForm<fp8, 8>{});
    if (format.codes == iq4) return body(CodeForm<iq4, 4>{});
  }
  if (format.bits == kBits) return body(CodeForm<natural, kBits>{});
  if constexpr (kBits > 1) with_code_form<kBits - 1>(format, body);
}

template <class Form>
void dot_stretch(const GeneralPanel& panel, const Stretch& stretch, const float* x, float* y) {
  const Floats d;
  const PanelFormat& format = panel.format;
  PLANISH_KEEP_ROLLED
  for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
    FloatVector sums[4] = {hn::LoadU(d, y + lane), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int64_t group = panel.first; group < panel.end; ++group) {
      // Ahead through the levels and the words alike, and on into the next panel.
      const uint8_t* ahead = panel.data + group * format.mean_group_bytes + kBytesAhead;
      PLANISH_UNROLL
      for (int line = 0; line < Form::kBits + 2; ++line) __builtin_prefetch(ahead + 64 * line);
      const float* in = x + group * kGroup;
      for_group_weights<Form>(format, panel.words(group), stretch, group - panel.first, lane,
                              [&](int k, FloatVector weights)
                                  HWY_ATTR { sums[k % 4] = hn::MulAdd(weights, hn::Set(d, in[k]), sums[k % 4]); });
    }
    hn::StoreU((sums[0] + sums[1]) + (sums[2] + sums[3]), d, y + lane);
  }
}

template <class Form>
void expand_stretch(const GeneralPanel& panel, const Stretch& stretch, float* out) {
  for (int group = 0; group < panel.end - panel.first; ++group, out += kGroup * kPanelWidth) {
    PLANISH_KEEP_ROLLED
    for (int lane = 0; lane < kPanelWidth; lane += kLanes) {
      for_group_weights<Form>(panel.format, panel.words(panel.first + group), stretch, group, lane,
                              [&](int k, FloatVector weights)
                                  HWY_ATTR { hn::StoreU(weights, Floats{}, out + k * kPanelWidth + lane); });
    }
  }
}

/// Calls `body(form, part, stretch)` for each stretch of the panel's groups.
template <class Body>
HWY_INLINE void for_stretches(const GeneralPanel& panel, const Body& body) {
  Stretch stretch;
  for (int64_t first = panel.first; first < panel.end; first += kStretchGroups) {
    const GeneralPanel part{panel.format, panel.data, first, std::min(first + kStretchGroups, panel.end)};
    prepare_stretch(panel, first, static_cast<int>(part.end - first), stretch);
    with_code_form(panel.format, [&](auto form) HWY_ATTR { body(form, part, stretch); });
  }
}

void dot_general_panel(const GeneralPanel& panel, const float* x, float* y) {
  std::fill_n(y, kPanelWidth, 0.0F);
  for_stretches(panel, [&](auto form, const GeneralPanel& part, const Stretch& stretch)
                           HWY_ATTR { dot_stretch<decltype(form)>(part, stretch, x, y); });
}

void expand_general_panel(const GeneralPanel& panel, float* out) {
  for_stretches(panel, [&](auto form, const GeneralPanel& part, const Stretch& stretch) HWY_ATTR {
    expand_stretch<decltype(form)>(part, stretch, out + (part.first - panel.first) * kGroup * kPanelWidth);
  });
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
