#include "ir/overlap_code.h"
#include "ir/vptq_matrix.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace planish {
namespace {

TEST(OverlapCode, NoSumLeavesItsBits) {
  for (int density = OverlapCode::kSparsest; density <= OverlapCode::kDensest; ++density) {
    const OverlapCode& code = OverlapCode::of(density);
    ASSERT_EQ(density % code.books.size(), 0);
    std::array<std::array<int, 2>, OverlapCode::kPeriod> reach{};
    for (int phase = 0; phase < density; ++phase) {
      for (int tap = 0; tap < OverlapCode::kTaps; ++tap) {
        const auto [low, high] = std::ranges::minmax(code.book(phase), {}, [&](const auto& taps) { return taps[tap]; });
        auto& [lowest, highest] = reach[(code.start(phase) + tap) % OverlapCode::kPeriod];
        lowest += std::min<int>(low[tap], 0);
        highest += std::max<int>(high[tap], 0);
      }
    }
    for (const auto& [lowest, highest] : reach) {
      EXPECT_GE(lowest, -(1 << (OverlapCode::kBits - 1))) << density;
      EXPECT_LT(highest, 1 << (OverlapCode::kBits - 1)) << density;
    }
  }
}

TEST(VptqForm, ReadsOnlyWhatItWrites) {
  const Encoding encoding = Encoding::of_vptq({6, 12, 4, 2, 10, 4, 8, true, false, DType::bf16});
  EXPECT_EQ(Encoding::parse(encoding.text()), encoding);
  EXPECT_EQ(encoding.code_name(), "vptq2.67");
  for (const char* text :
       {"vptq", "vptq17:8:0:1:0:0:0:0:0:f16", "vptq8:17:0:1:0:0:0:0:0:f16", "vptq8:8:0:0:0:0:0:0:0:f16",
        "vptq8:8:0:1:-1:0:0:0:0:f16", "vptq8:8:0:1:0:0:0:2:0:f16", "vptq8:8:0:1:0:0:0:0:0:i8"})
    EXPECT_FALSE(VptqForm::parse(text)) << text;
}

TEST(VptqFields, StraddleWords) {
  std::array<uint32_t, 2> words{};
  for (uint32_t index = 0; index < 3; ++index) put_vptq_field(words.data(), index, 20, 0xabcd0 + index);
  EXPECT_EQ(words, (std::array<uint32_t, 2>{0xcd1abcd0, 0x0abcd2ab}));
  EXPECT_EQ(vptq_field(words.data(), 1, 20), 0xabcd1);
}

}  // namespace
}  // namespace planish
