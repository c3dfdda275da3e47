#include "comm/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/dtype.h"

namespace planish::comm {
namespace {

template <class Wide, class Join>
void reduce_as(DType dtype, std::span<const std::byte* const> parts, int64_t count, std::byte* to, Join join) {
  constexpr int64_t kStretch = 512;
  const DType wide = std::is_integral_v<Wide> ? DType::i64 : DType::f64;
  const auto width = static_cast<int64_t>(size_of(dtype));
  std::array<Wide, kStretch> totals;
  std::array<Wide, kStretch> next;
  for (int64_t first = 0; first < count; first += kStretch) {
    const int64_t length = std::min(kStretch, count - first);
    convert_elements(parts[0] + first * width, dtype, totals.data(), wide, length);
    for (const std::byte* part : parts.subspan(1)) {
      convert_elements(part + first * width, dtype, next.data(), wide, length);
      std::transform(totals.begin(), totals.begin() + length, next.begin(), totals.begin(), join);
    }
    convert_elements(totals.data(), wide, to + first * width, dtype, length);
  }
}

template <class Ordered, class Wrapping>
void reduce_in(Reduction reduction, DType dtype, std::span<const std::byte* const> parts, int64_t count,
               std::byte* to) {
  if (reduction == Reduction::sum) return reduce_as<Wrapping>(dtype, parts, count, to, std::plus{});
  if (reduction == Reduction::product) return reduce_as<Wrapping>(dtype, parts, count, to, std::multiplies{});
  reduce_as<Ordered>(dtype, parts, count, to, [takes_larger = reduction == Reduction::max](Ordered a, Ordered b) {
    return (takes_larger ? a > b : a < b) || std::isnan(a) ? a : b;
  });
}

}  // namespace

void reduce(Reduction reduction, DType dtype, std::span<const std::byte* const> parts, int64_t count, std::byte* to) {
  (is_float(dtype) ? reduce_in<double, double> : reduce_in<int64_t, uint64_t>)(reduction, dtype, parts, count, to);
}

}  // namespace planish::comm
