#pragma once

// The vectors of the integer loops, PLANISH_VECTOR_BYTES wide. The source file also names its instructions in
// PLANISH_TARGET, unless every machine has them.

#include <hwy/base.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "backends/cpu/isa.h"
#include "backends/cpu/isa/lookahead.h"

#ifdef PLANISH_TARGET
#define PLANISH_BEGIN_TARGET HWY_PUSH_ATTRIBUTES(PLANISH_TARGET)
#define PLANISH_END_TARGET HWY_POP_ATTRIBUTES
#else
#define PLANISH_BEGIN_TARGET
#define PLANISH_END_TARGET
#endif

PLANISH_BEGIN_TARGET
namespace planish::cpu {
namespace {

constexpr int kVectorBytes = PLANISH_VECTOR_BYTES;
constexpr int kIntLanes = kVectorBytes / 4;
constexpr int kStripVectors = kStripWidth / kIntLanes;

using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Quads = uint32_t __attribute__((vector_size(kVectorBytes)));
using Shorts = int16_t __attribute__((vector_size(kVectorBytes)));
using WrappingShorts = uint16_t __attribute__((vector_size(kVectorBytes)));
using Octets = uint8_t __attribute__((vector_size(kVectorBytes)));
/// No wider than a strip.
using Line = uint8_t __attribute__((vector_size(std::min<int>(kVectorBytes, kStripWidth))));
using Reals = float __attribute__((vector_size(kVectorBytes)));

/// How an instruction set multiplies bytes.
enum class Dots : uint8_t {
  pairs,         ///< unsigned by signed, two at a time into 16 bits
  mixed_quads,   ///< unsigned by signed, four at a time into 32 bits
  signed_quads,  ///< signed by signed, likewise
};

template <class To, class From>
HWY_INLINE To as(From from) {
  return reinterpret_cast<To>(from);
}

template <class Vector>
HWY_INLINE Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
HWY_INLINE void store(Vector vector, void* to) {
  std::memcpy(to, &vector, sizeof vector);
}

HWY_INLINE Ints splat_word(const void* from) { return Ints{} + load<int32_t>(from); }
HWY_INLINE Ints plus_to_bytes(Ints bytes, uint8_t addend) { return as<Ints>(as<Octets>(bytes) + addend); }

}  // namespace
}  // namespace planish::cpu
PLANISH_END_TARGET
