// What every machine can run: the compiler's own vectors.

#define PLANISH_VECTOR_BYTES 16
#include "backends/cpu/isa/integer_vectors-inl.h"

namespace planish::cpu {
namespace {

constexpr Dots kDots = Dots::signed_quads;
constexpr int kRegisters = 16;

HWY_INLINE Ints pinned(Ints vector) { return vector; }
HWY_INLINE Shorts even_bytes(Ints bytes) { return as<Shorts>(as<WrappingShorts>(bytes) << 8) >> 8; }
HWY_INLINE Ints low_shorts(Ints shorts) { return as<Ints>(as<Quads>(shorts) << 16) >> 16; }

// The sum of two products reaches 2^15, where all four bytes are -128. Less 1, it always fits 16 bits. The compiler may
// add in any order, so the sum is made to wrap.
HWY_INLINE Ints add_dots(Ints sums, Ints a, Ints b) {
  const auto even = as<WrappingShorts>(even_bytes(a) * even_bytes(b));
  const auto pairs = as<Ints>(even - 1 + as<WrappingShorts>((as<Shorts>(a) >> 8) * (as<Shorts>(b) >> 8)));
  return sums + low_shorts(pairs) + (pairs >> 16) + 2;
}

HWY_INLINE Ints widened(const int8_t* bytes) { return Ints{bytes[0], bytes[1], bytes[2], bytes[3]}; }

HWY_NOINLINE Ints table_bytes(Ints table, Ints indices) {
  Octets found{};
  for (int index = 0; index < kVectorBytes; ++index) found[index] = as<Octets>(table)[as<Octets>(indices)[index]];
  return as<Ints>(found);
}

HWY_INLINE Line looked_up(const void* table, Line indices) {
  return as<Line>(table_bytes(load<Ints>(table), as<Ints>(indices)));
}

}  // namespace
}  // namespace planish::cpu

#include "backends/cpu/isa/integer_products-inl.h"

namespace planish::cpu {

IntegerLoops portable_integer_loops() { return integer_loops(); }

}  // namespace planish::cpu
