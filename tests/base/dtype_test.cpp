#include "base/dtype.h"

#include <cmath>
#include <limits>

#include "base/memory.h"
#include "base/tensor.h"
#include "support/testing.h"

namespace planish {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Checks every value against the definition, and every rounding boundary between neighbours.
template <class Small>
void check_float_format(int fraction_bits) {
  const int exponents = 1 << (15 - fraction_bits);
  const int infinity = (exponents - 1) << fraction_bits;
  const auto defined = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int significand = bits % (1 << fraction_bits) + (exponent ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - (exponents / 2 - 1) - fraction_bits);
  };
  for (int bits = 0; bits < 0x10000; ++bits) {
    const int magnitude = bits & 0x7fff;
    const double sign = bits == magnitude ? 1 : -1;
    const auto value = static_cast<float>(std::bit_cast<Small>(static_cast<uint16_t>(bits)));
    if (magnitude > infinity) {
      ASSERT_TRUE(std::isnan(value) && std::isnan(static_cast<float>(Small(value)))) << bits;
      continue;
    }
    ASSERT_EQ(value, sign * (magnitude == infinity ? kInfinity : defined(magnitude))) << bits;
    ASSERT_EQ(Small(value).bits, bits);
    if (magnitude == infinity) continue;
    const auto halfway = static_cast<float>(sign * (defined(magnitude) + defined(magnitude + 1)) / 2);
    ASSERT_EQ(Small(halfway).bits, bits + bits % 2);
    ASSERT_EQ(Small(std::nextafter(halfway, 0.0F)).bits, bits);
    ASSERT_EQ(Small(std::nextafter(halfway, halfway * kInfinity)).bits, bits + 1);
  }
  EXPECT_EQ(Small(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(Small(std::bit_cast<float>(0x7f800001U))))) << "only a low bit is set";
}

template <class To, class From>
std::vector<To> converted_values(DType from, DType to, const std::vector<From>& values) {
  const Tensor result = converted(make_tensor(from, {static_cast<int64_t>(values.size())}, values), to);
  return {result.values<To>().begin(), result.values<To>().end()};
}

TEST(DTypes, HalfIsExact) { check_float_format<Half>(10); }
TEST(DTypes, BFloat16IsExact) { check_float_format<BFloat16>(7); }

TEST(DTypes, EveryNarrowFloatComesBackFromF32) {
  using enum DType;
  for (const DType dtype : {f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0, f4e2m1}) {
    for (int code = 0; code < (dtype == f4e2m1 ? 16 : 256); ++code) {
      const std::vector<float> value = converted_values<float>(dtype, f32, std::vector<uint8_t>(1, code));
      if (!std::isnan(value[0])) {
        ASSERT_THAT(converted_values<uint8_t>(f32, dtype, value), ElementsAre(code)) << name_of(dtype);
      }
    }
  }
  EXPECT_EQ(range_of(f8e4m3fn).second, 448);
  EXPECT_EQ(range_of(f16).first, -65504);
}

TEST(DTypes, FloatsTruncateAndSaturate) {
  const std::vector<float> values{-1.9F, 1.9F, 1e30F, -kInfinity, std::nanf("")};
  EXPECT_THAT(converted_values<int8_t>(DType::f32, DType::i8, values), ElementsAre(-1, 1, 127, -128, 0));
  EXPECT_THAT(converted_values<int64_t>(DType::f32, DType::i64, values), ElementsAre(-1, 1, INT64_MAX, INT64_MIN, 0));
  EXPECT_THAT(converted_values<uint32_t>(DType::f32, DType::u32, values), ElementsAre(0, 1, UINT32_MAX, 0, 0));
}

TEST(DTypes, NarrowIntegersWrap) {
  const std::vector<int8_t> values{-1, 3};
  EXPECT_THAT(converted_values<uint8_t>(DType::i4, DType::u8, values), ElementsAre(255, 3));
  EXPECT_THAT(converted_values<uint8_t>(DType::i4, DType::u4, values), ElementsAre(15, 3));
}

TEST(DTypes, AnyNonZeroByteIsTrue) {
  EXPECT_THAT(converted_values<float>(DType::boolean, DType::f32, std::vector<uint8_t>{0, 1, 200}),
              ElementsAre(0, 1, 1));
}

TEST(DTypes, NamesParseBack) {
  for (int i = 0; i <= static_cast<int>(DType::boolean); ++i)
    EXPECT_EQ(parse_dtype(name_of(static_cast<DType>(i))), static_cast<DType>(i));
  EXPECT_EQ(parse_dtype("f8"), std::nullopt);
}

TEST(Tensors, ShapesAreCheckedBeforeAllocating) {
  EXPECT_EQ(Tensor(DType::f32, {}).size(), 1);
  EXPECT_EQ(Tensor(DType::f32, {3, 0}).size(), 0);
  EXPECT_THAT(error_of([] { Tensor(DType::f32, {-1}); }), HasSubstr("[-1] is negative"));
  EXPECT_THAT(error_of([] { Tensor(DType::f32, {0, INT64_MAX}); }), HasSubstr("too large"));
  EXPECT_THAT(error_of([] { Tensor(DType::f32, {2}).reshaped({3}); }), HasSubstr("cannot reshape [2] to [3]"));
  EXPECT_THAT(error_of([] { Tensor(DType::f16, {2}).values<float>(); }), HasSubstr("f16"));
}

TEST(Tensors, MemoryIsZeroedAndAligned) {
  for (const size_t bytes : {0, 1, 64, 3 << 20}) {
    const auto memory = allocate(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.get()) % 64, 0);
    EXPECT_EQ(std::count(memory.get(), memory.get() + bytes, std::byte{0}), bytes);
  }
  EXPECT_THAT(error_of([] { allocate(size_t{1} << 60); }), HasSubstr("out of memory"));
}

}  // namespace
}  // namespace planish
