#include "base/dtype.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "base/narrow_dtypes.h"

namespace planish {
namespace {

struct DTypeFacts {
  std::string_view name;
  size_t size;
};

constexpr std::array<DTypeFacts, 23> kDTypes{
    {{"f32", 4},        {"f16", 2},    {"bf16", 2},       {"f64", 8},    {"i8", 1},    {"i16", 2},
     {"i32", 4},        {"i64", 8},    {"u8", 1},         {"u16", 2},    {"u32", 4},   {"u64", 8},
     {"bool", 1},       {"i4", 1},     {"u4", 1},         {"i2", 1},     {"u2", 1},    {"f8e4m3fn", 1},
     {"f8e4m3fnuz", 1}, {"f8e5m2", 1}, {"f8e5m2fnuz", 1}, {"f8e8m0", 1}, {"f4e2m1", 1}}};

// A byte from a file may hold any value, which C++'s bool may not.
struct Boolean {
  uint8_t byte;
};

template <class Visitor>
void with_element_type(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::f32:
      return visit(float{});
    case DType::f16:
      return visit(Half{});
    case DType::bf16:
      return visit(BFloat16{});
    case DType::f64:
      return visit(double{});
    case DType::i8:
      return visit(int8_t{});
    case DType::i16:
      return visit(int16_t{});
    case DType::i32:
      return visit(int32_t{});
    case DType::i64:
      return visit(int64_t{});
    case DType::u8:
      return visit(uint8_t{});
    case DType::u16:
      return visit(uint16_t{});
    case DType::u32:
      return visit(uint32_t{});
    case DType::u64:
      return visit(uint64_t{});
    case DType::boolean:
      return visit(Boolean{});
    default:
      fail_check("a narrow dtype has no C++ type", __FILE_NAME__, __LINE__);
  }
}

template <class To, class From>
To convert_element(From value) {
  if constexpr (std::is_same_v<From, Boolean>) {
    return convert_element<To>(int{value.byte != 0});
  } else if constexpr (std::is_class_v<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return Boolean{value != 0};
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

size_t size_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].size; }

std::string_view name_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i)
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  return std::nullopt;
}

std::pair<double, double> range_of(DType dtype) {
  if (is_narrow(dtype)) return narrow_range(dtype);
  std::pair<double, double> range{0, 1};
  with_element_type(dtype, [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      range = {std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()};
    } else if constexpr (!std::is_same_v<T, Boolean>) {
      T largest(INFINITY);
      --largest.bits;
      range = {-static_cast<float>(largest), static_cast<float>(largest)};
    }
  });
  return range;
}

void convert_elements(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  // A narrow integer is held as an i8, and by way of a double it would saturate instead of wrapping.
  if (is_narrow(from_type) && !is_float(from_type)) return convert_elements(from, DType::i8, to, to_type, count);
  if (is_narrow(from_type) || is_narrow(to_type)) {
    for (int64_t i = 0; i < count; ++i) {
      double value = 0;
      const uint8_t* source = static_cast<const uint8_t*>(from) + i * size_of(from_type);
      uint8_t* target = static_cast<uint8_t*>(to) + i * size_of(to_type);
      if (is_narrow(from_type))
        value = decode_narrow(*source, from_type);
      else
        convert_elements(source, from_type, &value, DType::f64, 1);
      if (is_float(from_type) && is_narrow(to_type) && !is_float(to_type) &&
          (std::trunc(value) < narrow_range(to_type).first || std::trunc(value) > narrow_range(to_type).second))
        value = 0;
      if (is_narrow(to_type))
        *target = encode_narrow(value, to_type);
      else
        convert_elements(&value, DType::f64, target, to_type, 1);
    }
    return;
  }
  with_element_type(from_type, [=]<class From>(From) {
    with_element_type(to_type, [=]<class To>(To) {
      for (int64_t i = 0; i < count; ++i)
        static_cast<To*>(to)[i] = convert_element<To>(static_cast<const From*>(from)[i]);
    });
  });
}

}  // namespace planish
