#include "convert/gguf/block_layouts.h"

#include <map>

// Each layout is described once, and serves both directions: a const block is read, and any other is written.

namespace planish {
namespace {

template <class Byte>
constexpr bool kIsRead = std::is_const_v<Byte>;

template <int kCount, class Byte>
void copy_bytes(Byte* __restrict block, uint8_t* __restrict part, uint8_t flip = 0) {
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kIsRead<Byte>)
      part[i] = block[i] ^ flip;
    else
      block[i] = part[i] ^ flip;
  }
}

// The K types subtract what an Encoding adds.
template <class Byte>
void copy_negated_half(Byte* block, uint8_t* part) {
  copy_bytes<1>(block, part);
  copy_bytes<1>(block + 1, part + 1, 0x80);
}

// `kCount` fields of `kWidth` bits lie at bit `shift` of the block's bytes, and at bit `kAt` of the part's. A part's
// lowest bits must come first. `kRaise` is added before writing.
template <int kCount, int kWidth, int kAt = 0, int kRaise = 0, class Byte>
void copy_fields(Byte* __restrict block, int shift, uint8_t* __restrict part) {
  constexpr int kMask = (1 << kWidth) - 1;
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kIsRead<Byte>)
      part[i] = (kAt ? part[i] : 0) | (block[i] >> shift & kMask) << kAt;
    else
      block[i] |= ((part[i] + kRaise) >> kAt & kMask) << shift;
  }
}

// GGUF's one way of packing: `kRun` bytes hold that many fields in their lowest bits, the next as many above those,
// and so on; then further runs follow.
template <int kCount, int kWidth, int kRun, int kAt = 0, int kRaise = 0, class Byte>
void copy_runs(Byte* block, uint8_t* part) {
  for (int done = 0; done < kCount; block += kRun)
    for (int shift = 0; shift < 8; shift += kWidth, done += kRun)
      copy_fields<kRun, kWidth, kAt, kRaise>(block, shift, part + done);
}

// Scales from -32 to 31, as four low bits and two high ones.
template <int kCount, int kLowRun, int kHighRun, class Byte>
void copy_signed_scales(Byte* low, Byte* high, uint8_t* scales) {
  constexpr int kRaise = 32;
  copy_runs<kCount, 4, kLowRun, 0, kRaise>(low, scales);
  copy_runs<kCount, 2, kHighRun, 4, kRaise>(high, scales);
  if constexpr (kIsRead<Byte>)
    for (int i = 0; i < kCount; ++i) scales[i] -= kRaise;
}

template <int kBits, bool kHasOffset>
struct LegacyBlock {
  static void copy(auto* block, const BlockParts& parts) {
    copy_bytes<2>(block, parts.levels[0]);
    if (kHasOffset) copy_bytes<2>(block + 2, parts.levels[1]);
    auto* codes = block + (kHasOffset ? 4 : 2);
    copy_runs<32, 4, 16>(codes + (kBits == 5 ? 4 : 0), parts.codes);
    if (kBits == 5) copy_runs<32, 1, 1, 4>(codes, parts.codes);
  }
};

struct Q8Block {
  static void copy(auto* block, const BlockParts& parts) {
    copy_bytes<2>(block, parts.levels[0]);
    copy_bytes<32>(block + 2, parts.codes, 0x80);
  }
};

struct Q2KBlock {
  static void copy(auto* block, const BlockParts& parts) {
    copy_fields<16, 4>(block, 0, parts.levels[0]);
    copy_fields<16, 4>(block, 4, parts.levels[2]);
    copy_runs<256, 2, 32>(block + 16, parts.codes);
    copy_bytes<2>(block + 80, parts.levels[1]);
    copy_negated_half(block + 82, parts.levels[3]);
  }
};

struct Q3KBlock {
  static void copy(auto* block, const BlockParts& parts) {
    copy_runs<256, 2, 32>(block + 32, parts.codes);
    copy_runs<256, 1, 32, 2>(block, parts.codes);
    copy_signed_scales<16, 8, 4>(block + 96, block + 104, parts.levels[0]);
    copy_bytes<2>(block + 108, parts.levels[1]);
  }
};

template <int kBits>
struct Q4Or5KBlock {
  static void copy(auto* block, const BlockParts& parts) {
    copy_bytes<2>(block, parts.levels[1]);
    copy_negated_half(block + 2, parts.levels[3]);
    // Four scales of 6 bits and four offsets take a byte each. The other eight share what is left of those, and 4 more.
    for (const int kind : {0, 1}) {
      uint8_t* level = parts.levels[2 * kind];
      copy_fields<4, 6>(block + 4 + 4 * kind, 0, level);
      copy_fields<4, 4>(block + 12, 4 * kind, level + 4);
      copy_fields<4, 2, 4>(block + 4 + 4 * kind, 6, level + 4);
    }
    copy_runs<256, 4, 32>(block + (kBits == 5 ? 48 : 16), parts.codes);
    if (kBits == 5) copy_runs<256, 1, 32, 4>(block + 16, parts.codes);
  }
};

struct Q6KBlock {
  static void copy(auto* block, const BlockParts& parts) {
    copy_runs<256, 4, 64>(block, parts.codes);
    copy_runs<256, 2, 32, 4>(block + 128, parts.codes);
    copy_bytes<16>(block + 192, parts.levels[0]);
    copy_bytes<2>(block + 208, parts.levels[1]);
  }
};

struct Iq4XsBlock {
  static void copy(auto* block, const BlockParts& parts) {
    copy_bytes<2>(block, parts.levels[1]);
    copy_signed_scales<8, 1, 1>(block + 4, block + 2, parts.levels[0]);
    copy_runs<256, 4, 16>(block + 8, parts.codes);
  }
};

template <class Block>
constexpr BlockLayout kLayoutOf{Block::copy, Block::copy};

}  // namespace

BlockLayout block_layout(uint32_t ggml_type) {
  static const std::map<uint32_t, BlockLayout> layouts{{2, kLayoutOf<LegacyBlock<4, false>>},
                                                       {3, kLayoutOf<LegacyBlock<4, true>>},
                                                       {6, kLayoutOf<LegacyBlock<5, false>>},
                                                       {7, kLayoutOf<LegacyBlock<5, true>>},
                                                       {8, kLayoutOf<Q8Block>},
                                                       {10, kLayoutOf<Q2KBlock>},
                                                       {11, kLayoutOf<Q3KBlock>},
                                                       {12, kLayoutOf<Q4Or5KBlock<4>>},
                                                       {13, kLayoutOf<Q4Or5KBlock<5>>},
                                                       {14, kLayoutOf<Q6KBlock>},
                                                       {20, kLayoutOf<LegacyBlock<4, false>>},
                                                       {23, kLayoutOf<Iq4XsBlock>}};
  return layouts.at(ggml_type);
}

}  // namespace planish
