#pragma once

#include "backends/cuda/plugin/kernels/threads.h"

// Reading, writing and rounding numbers of any dtype.

namespace planish::cuda {

/// Loaded or stored by one instruction.
template <int kCount>
struct alignas(4 * kCount) Words {
  std::array<uint32_t, kCount> at;
};

template <int kCount>
PLANISH_DEVICE Words<kCount> load_words(const void* from) {
  return *static_cast<const Words<kCount>*>(from);
}

template <int kCount>
PLANISH_DEVICE void store_words(void* to, const Words<kCount>& words) {
  if constexpr (kCount == 4)
    store_four(to, words.at);
  else
    *static_cast<Words<kCount>*>(to) = words;
}

/// `kCount` is 1, 2 or 4.
template <int kCount>
PLANISH_DEVICE std::array<float, kCount> load_floats(const float* from) {
  const Words<kCount> words = load_words<kCount>(from);
  std::array<float, kCount> numbers;
  PLANISH_UNROLL
  for (int i = 0; i < kCount; ++i) numbers[i] = float_of(words.at[i]);
  return numbers;
}

constexpr bool holds_floats(DType dtype) { return dtype <= DType::bf16; }

/// Number `which` of a pair.
PLANISH_DEVICE float from_pair(uint32_t pair, int which, DType dtype) {
  const uint32_t bits = pair >> 16 * which & 0xffffU;
  return dtype == DType::bf16 ? float_of(bits << 16) : from_f16(bits);
}

PLANISH_DEVICE int64_t load_integer(const void* data, DType dtype, int64_t at) {
  if (dtype == DType::i64) return static_cast<const int64_t*>(data)[at];
  if (dtype == DType::i32) return static_cast<const int32_t*>(data)[at];
  const int byte = static_cast<const uint8_t*>(data)[at];
  return dtype == DType::boolean ? byte != 0 : dtype == DType::i8 ? (byte ^ 128) - 128 : byte;
}

PLANISH_DEVICE float load_float(const void* data, DType dtype, int64_t at) {
  if (dtype == DType::f32) return static_cast<const float*>(data)[at];
  if (holds_floats(dtype)) return from_pair(static_cast<const uint16_t*>(data)[at], 0, dtype);
  return static_cast<float>(load_integer(data, dtype, at));
}

PLANISH_DEVICE int64_t saturated(float number, DType dtype) {
  const int64_t highest = dtype == DType::i64   ? INT64_MAX
                          : dtype == DType::i32 ? INT32_MAX
                          : dtype == DType::u8  ? 255
                                                : 127;
  const int64_t lowest = dtype == DType::u8 ? 0 : -highest - 1;
  if (std::isnan(number)) return 0;
  if (number >= static_cast<float>(highest)) return highest;
  return number <= static_cast<float>(lowest) ? lowest : static_cast<int64_t>(number);
}

/// As convert_elements() does.
template <class Number>
PLANISH_DEVICE void store_number(void* data, DType dtype, int64_t at, Number number) {
  const auto as_float = static_cast<float>(number);
  if (dtype == DType::f32) {
    static_cast<float*>(data)[at] = as_float;
  } else if (holds_floats(dtype)) {
    static_cast<uint16_t*>(data)[at] = dtype == DType::f16 ? f16_pair(as_float, 0) : bf16_pair(as_float, 0);
  } else if (dtype == DType::boolean) {
    static_cast<uint8_t*>(data)[at] = number != 0;
  } else {
    int64_t whole = 0;
    if constexpr (std::is_same_v<Number, float>)
      whole = saturated(number, dtype);
    else
      whole = number;
    if (dtype == DType::i64)
      static_cast<int64_t*>(data)[at] = whole;
    else if (dtype == DType::i32)
      static_cast<int32_t*>(data)[at] = static_cast<int32_t>(whole);
    else
      static_cast<uint8_t*>(data)[at] = static_cast<uint8_t>(whole);
  }
}

/// Rises with the number. NaN is the highest, and both zeros are equal.
PLANISH_DEVICE uint32_t order_of(float number) {
  if (std::isnan(number)) return ~0U;
  const uint32_t bits = number == 0 ? 0 : bits_of(number);
  return bits >> 31 ? ~bits : bits | 1U << 31;
}

/// Among equal orders, the lower index ranks higher. Indices are below 2^31, and no key is 0 or all ones.
PLANISH_DEVICE uint64_t ranking_key(uint32_t order, int64_t index) {
  return uint64_t{order} << 32 | ((1U << 31) - index);
}
PLANISH_DEVICE int32_t index_in(uint64_t key) { return static_cast<int32_t>((1U << 31) - static_cast<uint32_t>(key)); }

/// Calls `body` with an unsigned integer of that many bytes.
template <class Body>
void with_word(int bytes, const Body& body) {
  if (bytes == 1) return body(uint8_t{});
  if (bytes == 2) return body(uint16_t{});
  if (bytes == 4) return body(uint32_t{});
  body(uint64_t{});
}

using Eight = std::array<float, 8>;

/// At an address that suits so many bytes. For i8 and fp8 the numbers are codes already, or NaN.
PLANISH_DEVICE void store_eight(void* data, DType dtype, int64_t at, const Eight& numbers) {
  if (dtype == DType::f32) {
    PLANISH_UNROLL
    for (int i = 0; i < 8; i += 4)
      store_words<4>(static_cast<float*>(data) + at + i,
                     {bits_of(numbers[i]), bits_of(numbers[i + 1]), bits_of(numbers[i + 2]), bits_of(numbers[i + 3])});
  } else if (holds_floats(dtype)) {
    Words<4> pairs;
    PLANISH_UNROLL
    for (int i = 0; i < 8; i += 2)
      pairs.at[i / 2] =
          dtype == DType::f16 ? f16_pair(numbers[i], numbers[i + 1]) : bf16_pair(numbers[i], numbers[i + 1]);
    store_words(static_cast<uint16_t*>(data) + at, pairs);
  } else {
    Words<2> codes{};
    PLANISH_UNROLL
    for (int i = 0; i < 8; ++i) {
      const float code = std::isfinite(numbers[i]) ? numbers[i] : 0;
      const uint32_t half = f16_pair(code * (1 / kFp8OverF16), 0);
      const uint32_t byte =
          dtype == DType::i8 ? static_cast<int>(code) & 0xff : (half >> 8 & 0x80) | (half >> 7 & 0x7f);
      codes.at[i / 4] |= byte << i % 4 * 8;
    }
    store_words(static_cast<uint8_t*>(data) + at, codes);
  }
}

/// Encode::kNegligible
inline constexpr float kNegligiblePeak = 1e-30F;

/// How the numbers of one group become codes, and come back. The steps are those of Encode's definition, bit for bit.
struct Rounding {
  CodeGrid grid;
  float scale;
  float zero_point = 0;
  /// Signed integers that found their own scale are multiplied by this, and need no clamping.
  float inverse = -1;

  /// For codes on both sides of zero.
  static PLANISH_DEVICE Rounding spanning(CodeGrid grid, float peak) {
    if (grid.kind == CodeGrid::Kind::integer)
      return {grid, peak / grid.top, 0, peak < kNegligiblePeak ? 0 : grid.top / peak};
    if (grid.kind == CodeGrid::Kind::fp8) return {grid, Larger{}(peak / grid.top, kNegligiblePeak)};
    return {grid, Larger{}(peak / (grid.top / 2), kNegligiblePeak), (grid.top + 1) / 2};
  }

  /// Less the zero point.
  PLANISH_DEVICE float code_of(float x) const {
    if (inverse >= 0) return rintf(x * inverse);
    const float lowest = grid.kind == CodeGrid::Kind::natural ? 0 : -grid.top;
    const auto clamped = [&](float code) { return Larger{}(Smaller{}(code, grid.top), lowest); };
    if (grid.kind != CodeGrid::Kind::fp8) return clamped(rintf(x / scale) + zero_point) - zero_point;
    const float code = clamped(x / scale);
    const float step = Larger{}(float_of(bits_of(code) & 0x7f800000U), 0x1p-6F) / 8;
    return rintf(code / step) * step;
  }
  PLANISH_DEVICE float rounded(float x) const { return code_of(x) * scale; }
};

PLANISH_DEVICE float logistic(float x) { return 1 / (1 + expf(-x)); }

/// The functions that an Activation may have.
PLANISH_DEVICE float activated(Function function, float x) {
  switch (function) {
    case Function::relu:
      return x < 0 ? 0 : x;
    case Function::silu:
      return x * logistic(x);
    case Function::gelu:
      return x * 0.5F * (erff(x * 0.70710678F) + 1);
    case Function::gelu_tanh:
      return x * 0.5F * (tanhf((x + x * x * x * 0.044715F) * 0.79788456F) + 1);
    default:
      return x;
  }
}

}  // namespace planish::cuda
