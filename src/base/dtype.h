#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "planish/tensor.h"

namespace planish {

static_assert(std::endian::native == std::endian::little, "files are read in place, as little-endian");

struct Half {
  uint16_t bits = 0;

  Half() = default;
  /// Rounds to nearest even; overflows to infinity.
  explicit Half(float value) {
    const uint32_t word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t rounded = 0;
    if (magnitude >= 0x47800000U) {
      rounded = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {
      // Beside 0.5, a float's last bit is worth 2^-24, the subnormal step, so the addition rounds for us.
      rounded = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      rounded = (magnitude - (112U << 23) + 0xfffU + (magnitude >> 13 & 1)) >> 13;
    }
    bits = static_cast<uint16_t>((word >> 16 & 0x8000U) | rounded);
  }
  explicit operator float() const {
    const uint32_t shifted = uint32_t{bits & 0x7fffU} << 13;
    const uint32_t finite = std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
    const uint32_t magnitude = shifted >= 0x0f800000U ? shifted | 0x7f800000U : finite;
    return std::bit_cast<float>(uint32_t{bits & 0x8000U} << 16 | magnitude);
  }
};

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const uint32_t word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(is_nan ? word >> 16 | 0x40U : (word + 0x7fffU + (word >> 16 & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

std::optional<DType> parse_dtype(std::string_view name);

/// Whether it is one of the types of 8 bits or fewer that C++ and NumPy lack.
constexpr bool is_narrow(DType dtype) { return dtype > DType::boolean; }
constexpr bool is_float(DType dtype) { return dtype <= DType::f64 || dtype >= DType::f8e4m3fn; }

/// The ends of the type's finite range, as near as a double comes.
std::pair<double, double> range_of(DType dtype);

/// Converts `count` elements. Floats become integers by truncation, saturating; NaN becomes 0. Integers
/// that do not fit wrap. A float that does not fit a narrow integer becomes 0, as in ONNX's reference.
void convert_elements(const void* from, DType from_type, void* to, DType to_type, int64_t count);

}  // namespace planish
