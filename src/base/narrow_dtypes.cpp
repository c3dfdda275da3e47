#include "base/narrow_dtypes.h"

#include <algorithm>
#include <cmath>

namespace planish {
namespace {

constexpr int kNoCode = -1;
constexpr int kPowerBias = 127;  // of f8e8m0
constexpr uint8_t kPowerNan = 255;

struct SmallFloat {
  int sign_bit;
  int fraction_bits;
  int bias;
  int largest_code;
  int infinity_code;
  int nan_code;  // the sign bit alone for a format that has no negative zero

  double magnitude(int code) const {
    const int exponent = code >> fraction_bits;
    const int significand = code % (1 << fraction_bits) + (exponent ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  }
};

SmallFloat small_float(DType dtype) {
  if (dtype == DType::f8e4m3fn) return {0x80, 3, 7, 0x7e, kNoCode, 0x7f};
  if (dtype == DType::f8e4m3fnuz) return {0x80, 3, 8, 0x7f, kNoCode, 0x80};
  if (dtype == DType::f8e5m2) return {0x80, 2, 15, 0x7b, 0x7c, 0x7e};
  if (dtype == DType::f8e5m2fnuz) return {0x80, 2, 16, 0x7f, kNoCode, 0x80};
  return {0x8, 1, 1, 0x7, kNoCode, kNoCode};
}

}  // namespace

std::pair<double, double> narrow_range(DType dtype) {
  if (dtype == DType::i4) return {-8, 7};
  if (dtype == DType::u4) return {0, 15};
  if (dtype == DType::i2) return {-2, 1};
  if (dtype == DType::u2) return {0, 3};
  if (dtype == DType::f8e8m0) return {std::ldexp(1, -kPowerBias), std::ldexp(1, kPowerBias)};
  const SmallFloat format = small_float(dtype);
  return {-format.magnitude(format.largest_code), format.magnitude(format.largest_code)};
}

double decode_narrow(uint8_t byte, DType dtype) {
  if (!is_float(dtype)) return static_cast<int8_t>(byte);
  if (dtype == DType::f8e8m0) return byte == kPowerNan ? NAN : std::ldexp(1, byte - kPowerBias);
  const SmallFloat format = small_float(dtype);
  const int code = byte & (format.sign_bit - 1);
  const double sign = byte & format.sign_bit ? -1 : 1;
  if (code == format.infinity_code) return sign * INFINITY;
  return byte == format.nan_code || code > format.largest_code ? NAN : sign * format.magnitude(code);
}

uint8_t encode_narrow(double value, DType dtype) {
  if (!is_float(dtype)) {
    const auto [lowest, highest] = narrow_range(dtype);
    const double period = highest - lowest + 1;
    const double whole = std::isfinite(value) ? std::fmod(std::trunc(value), period) : 0;
    return static_cast<int>(std::fmod(whole - lowest + period, period) + lowest);
  }
  if (dtype == DType::f8e8m0) {
    if (std::isnan(value)) return kPowerNan;
    const auto [lowest, highest] = narrow_range(dtype);
    int exponent = 0;
    const bool is_power = std::frexp(std::clamp(std::abs(value), lowest, highest), &exponent) == 0.5;
    return exponent - is_power + kPowerBias;
  }

  const SmallFloat format = small_float(dtype);
  if (std::isnan(value)) return format.nan_code == kNoCode ? format.sign_bit : format.nan_code;
  int code = 0;
  for (int step = format.sign_bit; step > 0; step /= 2)
    if (code + step <= format.largest_code && format.magnitude(code + step) <= std::abs(value)) code += step;
  const double halfway = (format.magnitude(code) + format.magnitude(code + 1)) / 2;
  code += std::abs(value) > halfway || (std::abs(value) == halfway && code % 2);
  if (code > format.largest_code && format.infinity_code == kNoCode) {
    if (format.nan_code != kNoCode) return format.nan_code;
    code = format.largest_code;
  }
  const bool is_negative = std::signbit(value) && (code != 0 || format.nan_code != format.sign_bit);
  return code | (is_negative ? format.sign_bit : 0);
}

}  // namespace planish
