#include "compiler/paging.h"

#include "support/graphs.h"

namespace planish {
namespace {

TEST(Paging, AnUnusedNodeAddsNothingToWhatTheEncoderGives) {
  Graph model;
  const auto tokens = [&](const char* name) {
    return Term{&model, model.add_input(name, {DType::i64, {Dim::symbol("batch"), Dim::symbol("length")}})};
  };
  const Term encoded = tokens("input_ids").cast(DType::f32).unsqueeze({2});
  const Term decoded = tokens("decoder_input_ids").cast(DType::f32).unsqueeze({2});
  model.add_output("logits", (decoded + encoded).value);
  [[maybe_unused]] const Term unused = decoded + encoded * encoded;
  ASSERT_TRUE(is_encoder_decoder(model));

  EXPECT_EQ(encoder_for_generation(model).outputs().size(), 1);
  EXPECT_EQ(paged_for_generation(model).inputs().size(), kPagedFirstPages + 1);
}

}  // namespace
}  // namespace planish
