#include "ir/code_packing.h"
#include "ir/encoded_tensor.h"
#include "support/properties.h"

namespace planish {
namespace {

TEST(Encoding, ReadsWhatItWrites) {
  EXPECT_EQ(Encoding::integer_weights(5).text(), "int5/i8:32/bf16:0");
  for (const Encoding& encoding :
       {Encoding{}, Encoding::floats(DType::bf16), Encoding::integer_weights(6), Encoding::int8_activations()})
    EXPECT_EQ(Encoding::parse(encoding.text()), encoding);
  for (const char* text : {"", "int0", "int9/i8:32", "int4/i8:-1", "int4/q:32", "int4/i8:32/", "f64"})
    EXPECT_THAT(error_of([&] { Encoding::parse(text); }), HasSubstr("unknown encoding")) << text;
}

RC_GTEST_PROP(CodePacking, KeepsEveryCodeOfEveryWidth, (const std::array<uint32_t, 8>& noise)) {
  for (int bits = 1; bits <= 8; ++bits) {
    const uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    std::vector<uint32_t> words(bits);
    for (int step = 0; step < 8; ++step) add_code_quad(words.data(), bits, step, noise[step] & mask);
    for (int step = 0; step < 8; ++step) RC_ASSERT(code_quad(words.data(), bits, step) == (noise[step] & mask));
  }
}

TEST(EncodedTensor, IsCodesTimesScalesInTheDocumentedLayout) {
  const EncodedTensor weight = EncodedTensor::blank({1, 33}, Encoding::integer_weights(5));
  const std::span<uint32_t> words = weight.codes().values<uint32_t>();
  words[0] = 0x00000f21;  // low nibbles: 1 for code 0, 2 for code 4, 15 for code 1
  words[4] = 0x00000102;  // fifth bits: of code 4 and of code 1
  words[5] = 3;           // code 32
  weight.scales(0).values<int8_t>()[0] = 2;
  weight.scales(0).values<int8_t>()[1] = -4;
  weight.scales(1).values<BFloat16>()[0] = BFloat16(0.5F);
  const Tensor decoded = weight.decoded();
  const std::span<float> row = decoded.values<float>();
  EXPECT_THAT((std::array{row[0], row[1], row[2], row[4], row[32]}), ElementsAre(-15, 15, -16, 2, 26));
  EXPECT_EQ(weight.bytes(), 2 * 20 + 2 + 2);
}

TEST(EncodedTensor, RefusesPartsOfTheWrongSize) {
  const Encoding int4 = Encoding::integer_weights(4);
  const std::vector<Tensor> parts = EncodedTensor::blank({2, 32}, int4).parts();
  EXPECT_THAT(error_of([&] { return EncodedTensor({2, 33}, int4, parts); }), HasSubstr("does not fit"));
  EXPECT_THAT(error_of([&] { return EncodedTensor({2, 32}, int4, {parts[0]}); }), HasSubstr("does not fit"));
}

}  // namespace
}  // namespace planish
