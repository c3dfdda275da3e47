#pragma once

#include <cstring>

#include "quant/lane_loops.h"
#include "quant/sweep.h"

namespace planish {

/// Lanes with arithmetic, for formulas that the compiler's vectorizer gives up on.
class LaneVector {
 public:
  LaneVector() = default;
  PLANISH_INLINE LaneVector(float all) : low_(all - Part{}), high_(low_) {}
  PLANISH_INLINE LaneVector(const Lanes& lanes) {
    std::memcpy(&low_, lanes.data(), sizeof low_);
    std::memcpy(&high_, &lanes[kPartLanes], sizeof high_);
  }
  PLANISH_INLINE Lanes lanes() const { return std::bit_cast<Lanes>(*this); }

  using In = const LaneVector&;
  PLANISH_INLINE friend LaneVector operator+(In a, In b) { return {a.low_ + b.low_, a.high_ + b.high_}; }
  PLANISH_INLINE friend LaneVector operator-(In a, In b) { return {a.low_ - b.low_, a.high_ - b.high_}; }
  PLANISH_INLINE friend LaneVector operator*(In a, In b) { return {a.low_ * b.low_, a.high_ * b.high_}; }
  PLANISH_INLINE friend LaneVector operator/(In a, In b) { return {a.low_ / b.low_, a.high_ / b.high_}; }
  PLANISH_INLINE void operator+=(In other) { *this = *this + other; }

  /// a < b ? yes : no
  PLANISH_INLINE friend LaneVector if_less(In a, In b, In yes, In no) {
    return {a.low_ < b.low_ ? yes.low_ : no.low_, a.high_ < b.high_ ? yes.high_ : no.high_};
  }
  PLANISH_INLINE friend LaneVector lesser(In a, In b) { return if_less(a, b, a, b); }
  PLANISH_INLINE friend LaneVector greater(In a, In b) { return if_less(b, a, a, b); }
  PLANISH_INLINE friend LaneVector magnitude(In a) { return greater(a, 0 - a); }
  /// NaN becomes `lowest`.
  PLANISH_INLINE friend LaneVector within(In a, In lowest, In highest) { return lesser(greater(a, lowest), highest); }
  /// As nearest_code().
  PLANISH_INLINE friend LaneVector nearest_whole(In a, In lowest, In highest) {
    return (within(a, lowest, highest) + 0x1.8p23F) - 0x1.8p23F;
  }
  /// As nearest_float(), for either sign and a finite f16.
  PLANISH_INLINE friend LaneVector nearest_half(In a) {
    constexpr int32_t kExponent = 0x7f800000;
    const LaneVector power(reinterpret_cast<Part>(reinterpret_cast<Bits>(a.low_) & kExponent),
                           reinterpret_cast<Part>(reinterpret_cast<Bits>(a.high_) & kExponent));
    const LaneVector large = greater(power, 0x1p-14F) * 0x1.8p13F;
    return (a + large) - large;
  }

 private:
  static constexpr size_t kPartLanes = cpu::kPanelWidth / 2;
  // NOLINTBEGIN(modernize-use-using): an alias could not lower the alignment
  typedef float Part __attribute__((vector_size(4 * kPartLanes), aligned(4)));
  typedef int32_t Bits __attribute__((vector_size(4 * kPartLanes), aligned(4)));
  // NOLINTEND(modernize-use-using)

  PLANISH_INLINE LaneVector(const Part& low, const Part& high) : low_(low), high_(high) {}

  Part low_;
  Part high_;
};

}  // namespace planish
