#include "ir/code_packing.h"
#include "ir/encoded_tensor.h"
#include "support/properties.h"

namespace planish {
namespace {

std::vector<float> numbers_in(const EncodedTensor& tensor) {
  const Tensor decoded = tensor.decoded();
  return {decoded.values<float>().begin(), decoded.values<float>().end()};
}

TEST(Encoding, ReadsWhatItWrites) {
  EXPECT_EQ(Encoding::integer_weights(5).text(), "int5/i8:32/bf16:0");
  for (const Encoding& encoding :
       {Encoding{}, Encoding::floats(DType::bf16), Encoding::integer_weights(6), Encoding::int8_activations()})
    EXPECT_EQ(Encoding::parse(encoding.text()), encoding);
  for (const char* text : {"", "int0", "int17/f32:0", "int4/i8:-1", "int4/q:32", "int4/i8:32/", "f64", "iq5",
                           "fp8+u8:1/f32:0", "uint4*f16:32"})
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

TEST(EncodedTensor, SubtractsZeroPointsThenScalesThenAddsOffsets) {
  const EncodedTensor weight = EncodedTensor::blank({1, 3}, Encoding::parse("uint3/f32:0-u8:2+i8:1+f32:0"));
  weight.write_codes(0, std::array<uint8_t, 3>{7, 0, 2}.data());
  weight.scales(0).values<float>()[0] = 2;
  std::ranges::copy(std::array{3, 1}, weight.scales(1).values<uint8_t>().begin());
  std::ranges::copy(std::array{1, 0, -1}, weight.scales(2).values<int8_t>().begin());
  weight.scales(3).values<float>()[0] = 0.5F;
  EXPECT_THAT(numbers_in(weight), ElementsAre(8.5F, -6, 1.5F));
}

TEST(EncodedTensor, RowsCanBeTakenAndPickedInAnyEncoding) {
  for (const char* text : {"plain", "bf16", "int5/i8:32/bf16:0", "uint3/f16:16-u8:16", "iq4/f16:32+f16:0"}) {
    const EncodedTensor weight = EncodedTensor::blank({2, 3, 40}, Encoding::parse(text));
    for (int next = 0; const Tensor& part : weight.parts())
      std::generate_n(static_cast<uint8_t*>(part.data()), part.bytes(), [&] { return ++next % 61; });
    const std::vector<float> all = numbers_in(weight);
    const auto rows = [&](const std::vector<int>& list) {
      std::vector<float> some;
      for (const int row : list) some.insert(some.end(), all.begin() + row * 40, all.begin() + row * 40 + 40);
      return some;
    };
    EXPECT_EQ(numbers_in(*weight.row_range(2, 2)), rows({2, 3})) << text;
    const Constant picked = weight.picked_rows({5, 0, 5, 1});
    EXPECT_EQ(picked->encoding(), weight.encoding());
    EXPECT_EQ(numbers_in(*picked->reshaped({2, 2, 40})), rows({5, 0, 5, 1})) << text;
    EXPECT_EQ(numbers_in(*picked->row_range(1, 3)->picked_rows({2, 0})), rows({1, 0})) << text;
    EXPECT_THAT(error_of([&] { weight.row_range(5, 2); }), HasSubstr("has no 2 rows"));
    EXPECT_THAT(error_of([&] { weight.picked_rows({6}); }), HasSubstr("has no row 6"));
  }
}

TEST(EncodedTensor, RefusesPartsOfTheWrongSize) {
  const Encoding int4 = Encoding::integer_weights(4);
  const std::vector<Tensor> parts = EncodedTensor::blank({2, 32}, int4).parts();
  EXPECT_THAT(error_of([&] { return EncodedTensor({2, 33}, int4, parts); }), HasSubstr("does not fit"));
  EXPECT_THAT(error_of([&] { return EncodedTensor({2, 32}, int4, {parts[0]}); }), HasSubstr("does not fit"));
}

}  // namespace
}  // namespace planish
