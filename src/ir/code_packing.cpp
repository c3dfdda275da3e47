#include "ir/code_packing.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace planish {
namespace {

using CodeQuads = std::array<uint32_t, kCodesPerPack / 4>;

// With a constant width, the planes unroll into a few shifts.
template <int kBits = 8, class Body>
void with_constant_width(int bits, const Body& body) {
  if (bits == kBits) return body(std::integral_constant<int, kBits>{});
  if constexpr (kBits > 1) with_constant_width<kBits - 1>(bits, body);
}

}  // namespace

void pack_codes(std::span<const uint8_t> codes, int bits, uint32_t* words) {
  with_constant_width(bits, [&](auto width) {
    for (size_t first = 0; first < codes.size(); first += kCodesPerPack, words += width) {
      CodeQuads quads{};
      if (codes.size() - first >= kCodesPerPack)
        std::memcpy(quads.data(), &codes[first], kCodesPerPack);
      else
        std::memcpy(quads.data(), &codes[first], codes.size() - first);
      CodeQuads pack{};
      for (int step = 0; step < kCodesPerPack / 4; ++step) add_code_quad(pack.data(), width, step, quads[step]);
      std::copy_n(pack.begin(), width(), words);
    }
  });
}

void unpack_codes(const uint32_t* words, int bits, std::span<uint8_t> codes) {
  with_constant_width(bits, [&](auto width) {
    for (size_t first = 0; first < codes.size(); first += kCodesPerPack, words += width) {
      CodeQuads quads{};
      for (int step = 0; step < kCodesPerPack / 4; ++step) quads[step] = code_quad(words, width, step);
      std::memcpy(&codes[first], quads.data(), std::min<size_t>(kCodesPerPack, codes.size() - first));
    }
  });
}

}  // namespace planish
