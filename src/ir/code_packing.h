#pragma once

#include <cstdint>
#include <span>

namespace planish {

/// The stored form of packed codes. 32 codes, signed ones raised by 2^(bits-1), fill `bits` 32-bit words. The bits are
/// split into planes of width 8, 4, 2 and 1, low bits first: 6 bits are a plane of 4 and a plane of 2. In a plane of
/// width w, code 4s + j lies in word s*w/8, byte j, at bit s*w%8. So one shift and one mask of a word give four
/// consecutive codes in its four bytes, on any machine.
inline constexpr int kCodesPerPack = 32;

template <class Visit>
constexpr void for_each_plane(int bits, Visit visit) {
  int low_bit = 0;  // also the plane's first word
  for (int width = 8; width > 0; width /= 2) {
    if (!(bits & width)) continue;
    visit(width, low_bit);
    low_bit += width;
  }
}

/// Codes 4 * step to 4 * step + 3, still raised, one in each byte. `stride` is the distance between words.
constexpr uint32_t code_quad(const uint32_t* words, int bits, int step, int stride = 1) {
  uint32_t quad = 0;
  for_each_plane(bits, [&](int width, int low_bit) {
    const uint32_t mask = ((1U << width) - 1) * 0x01010101U;
    quad |= (words[(low_bit + step * width / 8) * stride] >> step * width % 8 & mask) << low_bit;
  });
  return quad;
}

/// The inverse of code_quad(), into words that start as zeros.
constexpr void add_code_quad(uint32_t* words, int bits, int step, uint32_t quad) {
  for_each_plane(bits, [&](int width, int low_bit) {
    const uint32_t mask = ((1U << width) - 1) * 0x01010101U;
    words[low_bit + step * width / 8] |= (quad >> low_bit & mask) << step * width % 8;
  });
}

constexpr int code_in_quad(uint32_t quad, int bits, int index) {
  return static_cast<int>(quad >> 8 * index & 0xff) - (1 << (bits - 1));
}

/// Between a row of codes as they are stored, one in each byte, and its whole packs.
void pack_codes(std::span<const uint8_t> codes, int bits, uint32_t* words);
void unpack_codes(const uint32_t* words, int bits, std::span<uint8_t> codes);

}  // namespace planish
