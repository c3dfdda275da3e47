#pragma once

// Float activations times weights in any packed encoding. A weight is its stored code times a slope plus an intercept,
// which are worked out from the levels a block ahead.

#include "backends/cpu/isa/integer_strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using WordVector = hn::Vec<Words>;

using SpanFloats = float[2 * kGroupsPerBlock][kStripWidth];

template <class T>
HWY_INLINE FloatVector load_entries(const T* from) {
  if constexpr (std::is_integral_v<T>)
    return hn::ConvertTo(Floats{}, hn::PromoteTo(Integers{}, hn::LoadU(hn::Rebind<T, Floats>{}, from)));
  else
    return load_floats(Floats{}, from);
}

template <class T>
HWY_INLINE void apply_level(const uint8_t* strip, StripFormat::Level level, uint32_t first, uint32_t count,
                            bool multiplies, SpanFloats& out) {
  const Floats d;
  const T* entry = reinterpret_cast<const T*>(strip + level.offset) + first / level.spans_per_entry * kStripWidth;
  uint32_t left = level.spans_per_entry - first % level.spans_per_entry;
  for (uint32_t span = 0; span < count; left = level.spans_per_entry, entry += kStripWidth) {
    FloatVector values[kStripWidth / kLanes];
    PLANISH_UNROLL
    for (int lane = 0; lane < kStripWidth; lane += kLanes) values[lane / kLanes] = load_entries(entry + lane);
    for (const uint32_t end = span + std::min(left, count - span); span < end; ++span) {
      PLANISH_UNROLL
      for (int lane = 0; lane < kStripWidth; lane += kLanes) {
        const FloatVector value = values[lane / kLanes];
        hn::Store(multiplies ? value * hn::Load(d, out[span] + lane) : value, d, out[span] + lane);
      }
    }
  }
}

void multiply_levels(const uint8_t* strip, const std::vector<StripFormat::Level>& levels, uint32_t first, int count,
                     SpanFloats& out) {
  for (bool multiplies = false; const StripFormat::Level& level : levels) {
    if (level.dtype == DType::i8) apply_level<int8_t>(strip, level, first, count, multiplies, out);
    if (level.dtype == DType::u8) apply_level<uint8_t>(strip, level, first, count, multiplies, out);
    if (level.dtype == DType::f16) apply_level<Half>(strip, level, first, count, multiplies, out);
    if (level.dtype == DType::bf16) apply_level<BFloat16>(strip, level, first, count, multiplies, out);
    if (level.dtype == DType::f32) apply_level<float>(strip, level, first, count, multiplies, out);
    multiplies = true;
  }
}

void find_spans(const GeneralStrip& block, float centre, bool with_intercepts, Spans& out) {
  const Floats d;
  const StripFormat& format = block.format;
  const int spans_per_group = format.spans_per_group;
  const auto first = static_cast<uint32_t>(block.first * spans_per_group);
  const int count = static_cast<int>(block.end - block.first) * spans_per_group;
  multiply_levels(block.data, format.scales, first, count, out.slopes);
  if (!with_intercepts) return;
  alignas(kLineBytes) SpanFloats zero_points;
  alignas(kLineBytes) SpanFloats offsets;
  multiply_levels(block.data, format.zero_points, first, count, zero_points);
  multiply_levels(block.data, format.offsets, first, count, offsets);
  const bool has_zero_points = !format.zero_points.empty();
  const bool has_offsets = !format.offsets.empty();
  const FloatVector raise = hn::Set(d, format.raise - centre);
  for (int span = 0, halves = 2 / spans_per_group; span < count; ++span) {
    PLANISH_UNROLL
    for (int lane = 0; lane < kStripWidth; lane += kLanes) {
      const FloatVector zero = has_zero_points ? raise + hn::Load(d, zero_points[span] + lane) : raise;
      const FloatVector offset = has_offsets ? hn::Load(d, offsets[span] + lane) : hn::Zero(d);
      const FloatVector intercept = hn::NegMulAdd(zero, hn::Load(d, out.slopes[span] + lane), offset);
      hn::Store(intercept, d, out.intercepts[span * halves] + lane);
      hn::Store(intercept, d, out.intercepts[(span + 1) * halves - 1] + lane);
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

/// Calls `body(k, weights)` for the 32 inputs of a block's group, with the weights of the outputs from `lane` on.
template <class Form, class Body>
HWY_INLINE void for_group_weights(const StripFormat& format, const uint32_t* words, const Spans& spans, int group,
                                  int lane, const Body& body) {
  const Floats d;
  PLANISH_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int span = group * format.spans_per_group + half * (format.spans_per_group - 1);
    const FloatVector slope = hn::Load(d, spans.slopes[span] + lane);
    const FloatVector intercept = hn::Load(d, spans.intercepts[2 * group + half] + lane);
    // The lower three bytes of a quad are masked where they lie, and their slopes make up for that.
    const FloatVector slopes[4] = {slope, slope * hn::Set(d, 0x1p-8F), slope * hn::Set(d, 0x1p-16F), slope};
    PLANISH_UNROLL
    for (int step = half * kStepsPerGroup / 2; step < (half + 1) * kStepsPerGroup / 2; ++step) {
      WordVector quad = code_quads<Form::kBits>(words + lane, step);
      if constexpr (Form::kCodes != Encoding::Codes::fp8 && Form::kBits == 8)
        quad ^= hn::Set(Words{}, StripFormat::kSignBits);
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
HWY_INLINE void with_code_form(const StripFormat& format, const Body& body) {
  using enum Encoding::Codes;
  if constexpr (kBits == 8) {
    if (format.codes == fp8) return body(CodeForm<fp8, 8>{});
    if (format.codes == iq4) return body(CodeForm<iq4, 4>{});
  }
  if (format.bits == kBits) return body(CodeForm<natural, kBits>{});
  if constexpr (kBits > 1) with_code_form<kBits - 1>(format, body);
}

template <class Form>
void dot_block(const GeneralStrip& strip, const Spans& spans, const float* x, float* y) {
  const Floats d;
  const StripFormat& format = strip.format;
  PLANISH_KEEP_ROLLED
  for (int lane = 0; lane < kStripWidth; lane += kLanes) {
    FloatVector sums[4] = {hn::LoadU(d, y + lane), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (int64_t group = strip.first; group < strip.end; ++group) {
      // Ahead through the levels and the words alike, and on into the next strip.
      const uint8_t* ahead = strip.data + group * format.mean_group_bytes + kStreamBytesAhead;
      PLANISH_UNROLL
      for (int line = 0; line < 2 * (Form::kBits + 2) && lane == 0; ++line)
        __builtin_prefetch(ahead + kLineBytes * line);
      const float* in = x + group * kGroup;
      for_group_weights<Form>(format, strip.words(group), spans, group - strip.first, lane,
                              [&](int k, FloatVector weights)
                                  HWY_ATTR { sums[k % 4] = hn::MulAdd(weights, hn::Set(d, in[k]), sums[k % 4]); });
    }
    hn::StoreU((sums[0] + sums[1]) + (sums[2] + sums[3]), d, y + lane);
  }
}

template <class Form>
void expand_block(const GeneralStrip& strip, const Spans& spans, float* out) {
  for (int group = 0; group < strip.end - strip.first; ++group, out += kGroup * kStripWidth) {
    PLANISH_KEEP_ROLLED
    for (int lane = 0; lane < kStripWidth; lane += kLanes) {
      for_group_weights<Form>(strip.format, strip.words(strip.first + group), spans, group, lane,
                              [&](int k, FloatVector weights)
                                  HWY_ATTR { hn::StoreU(weights, Floats{}, out + k * kStripWidth + lane); });
    }
  }
}

/// Calls `body(form, part, spans)` for each block of the strip's groups.
template <class Body>
HWY_INLINE void for_blocks(const GeneralStrip& strip, const Body& body) {
  Spans spans;
  for (int64_t first = strip.first; first < strip.end; first += kGroupsPerBlock) {
    const GeneralStrip part{strip.format, strip.data, first, std::min(first + kGroupsPerBlock, strip.end)};
    find_spans(part, 0, true, spans);
    with_code_form(strip.format, [&](auto form) HWY_ATTR { body(form, part, spans); });
  }
}

void dot_general_strip(const GeneralStrip& strip, const float* x, float* y) {
  std::fill_n(y, kStripWidth, 0.0F);
  for_blocks(strip, [&](auto form, const GeneralStrip& part, const Spans& spans)
                        HWY_ATTR { dot_block<decltype(form)>(part, spans, x, y); });
}

void expand_general_strip(const GeneralStrip& strip, float* out) {
  for_blocks(strip, [&](auto form, const GeneralStrip& part, const Spans& spans) HWY_ATTR {
    expand_block<decltype(form)>(part, spans, out + (part.first - strip.first) * kGroup * kStripWidth);
  });
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
