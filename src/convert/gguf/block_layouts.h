#pragma once

#include <array>
#include <cstdint>

namespace planish {

/// One block as an Encoding has it: a byte for each code, and its entries in each level.
struct BlockParts {
  uint8_t* codes;
  std::array<uint8_t*, 4> levels;
};

struct BlockLayout {
  void (*split)(const uint8_t* block, const BlockParts& to);
  /// Into a block of zeros.
  void (*join)(uint8_t* block, const BlockParts& from);
};

/// For a ggml type that has blocks, and that planish reads.
BlockLayout block_layout(uint32_t ggml_type);

}  // namespace planish
