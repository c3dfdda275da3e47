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

// Eight codes at a time.
template <int kBits, int kWidth>
uint32_t* pack_plane(const uint8_t* __restrict codes, uint32_t* __restrict words) {
  constexpr int kLowBit = kBits & -(2 * kWidth);
  constexpr int kPairs = 4 / kWidth;
  for (int word = 0; word < (kBits & kWidth); ++word) {
    uint64_t joined = 0;
    for (int pair = 0; pair < kPairs; ++pair) {
      uint64_t eight = 0;
      std::memcpy(&eight, codes + sizeof eight * (word * kPairs + pair), sizeof eight);
      joined |= (eight >> kLowBit & ((1U << kWidth) - 1) * 0x0101010101010101U) << 2 * kWidth * pair;
    }
    *words++ = static_cast<uint32_t>(joined | joined >> (32 - kWidth));
  }
  return words;
}

template <int kBits>
void pack_whole(const uint8_t* __restrict codes, size_t packs, uint32_t* __restrict words) {
  if constexpr (kBits == 8)
    return static_cast<void>(std::copy_n(codes, packs * kCodesPerPack, reinterpret_cast<uint8_t*>(words)));
  for (size_t pack = 0; pack < packs; ++pack, codes += kCodesPerPack) {
    words = pack_plane<kBits, 4>(codes, words);
    words = pack_plane<kBits, 2>(codes, words);
    words = pack_plane<kBits, 1>(codes, words);
  }
}

}  // namespace

void pack_codes(std::span<const uint8_t> codes, int bits, uint32_t* words) {
  with_constant_width(bits, [&](auto width) {
    const size_t packs = codes.size() / kCodesPerPack;
    pack_whole<width>(codes.data(), packs, words);
    if (codes.size() % kCodesPerPack == 0) return;
    std::array<uint8_t, kCodesPerPack> last{};
    std::ranges::copy(codes.subspan(packs * kCodesPerPack), last.begin());
    pack_whole<width>(last.data(), 1, words + packs * width);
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
