#include <fstream>

#include "convert/gguf/blocks.h"
#include "support/graphs.h"

namespace planish {
namespace {

// Any bytes are valid blocks, so this also covers damaged ones.
Tensor block_noise(uint32_t type, const std::vector<int64_t>& shape) {
  Tensor bytes(DType::u8, {static_cast<int64_t>(ggml_bytes(type, shape))});
  uint32_t state = 1;
  for (uint8_t& byte : bytes.values<uint8_t>()) byte = (state = state * 1664525 + 1013904223) >> 24;
  return bytes;
}

// tests/python/test_ggml_blocks.py gets these checksums from the gguf package.
TEST(GgmlBlocks, DecodeBitForBitAsTheGgufPackageDoes) {
  std::ifstream lines("tests/convert/ggml_checksums.txt");
  int count = 0;
  uint32_t type = 0;
  uint64_t expected = 0;
  for (std::string name; lines >> type >> name >> expected; ++count) {
    EXPECT_EQ(ggml_type_name(type), name);
    const Constant weight = constant_from_ggml(type, {2, 32, 768}, block_noise(type, {64, 768}));
    uint64_t checksum = 0;
    std::vector<float> row(768);
    for (int64_t index = 0; index < 64; ++index) {
      weight->decode_row(index, row.data());
      for (const float x : row) checksum = checksum * 1000003 + (std::isnan(x) ? 1 : std::bit_cast<uint32_t>(x));
    }
    EXPECT_EQ(checksum, expected) << name;
  }
  EXPECT_EQ(count, 15);
}

TEST(GgmlBlocks, AreWrittenAsTheyWereRead) {
  for (const GgmlType& type : ggml_types()) {
    const Tensor bytes = block_noise(type.number, {9, 768});
    const Tensor again = ggml_from_constant(constant_from_ggml(type.number, {9, 768}, bytes)->stored());
    EXPECT_TRUE(std::ranges::equal(again.values<uint8_t>(), bytes.values<uint8_t>())) << type.name;
  }
}

TEST(GgmlBlocks, RefuseOtherTypesAndSizes) {
  const Tensor bytes = block_noise(2, {2, 32});
  EXPECT_THAT(error_of([&] { constant_from_ggml(16, {1, 256}, bytes); }), HasSubstr("weights in IQ2_XXS"));
  EXPECT_THAT(error_of([&] { constant_from_ggml(999, {1, 256}, bytes); }), HasSubstr("weights in type 999"));
  EXPECT_THAT(error_of([&] { constant_from_ggml(2, {4, 16}, bytes); }), HasSubstr("no whole blocks"));
  EXPECT_THAT(error_of([&] { constant_from_ggml(2, {3, 32}, bytes); }), HasSubstr("takes 54 bytes, not 36"));
}

}  // namespace
}  // namespace planish
