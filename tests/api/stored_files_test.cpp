// Files that earlier versions wrote must keep giving the logits that they gave then.

#include "support/stored_files.h"

#include <cmath>

#include "base/tensor.h"
#include "planish/planish.h"

namespace planish {
namespace {

void expect_last_logits(const char* file, const std::vector<float>& expected) {
  // Another instruction set may round an int8 activation the other way, which moves a logit by about a thousandth.
  constexpr float kGap = 0.01F;
  Model model(stored_file(file));
  const Tensor ids = make_tensor(DType::i64, {1, 8}, std::vector<int64_t>{10, 20, 30, 40, 50, 60, 70, 80});
  const Tensor logits = model.run({{"input_ids", ids}}).at("logits");
  const std::span<const float> last = logits.values<float>().last(model.info().vocabulary).first(expected.size());
  EXPECT_THAT(std::vector(last.begin(), last.end()), testing::Pointwise(testing::FloatNear(kGap), expected));
  EXPECT_EQ(model.detokenize(model.tokenize_chat({{"user", "Hi"}})), "user: Hi\nassistant:");
  EXPECT_THAT(model.info().recipe, HasSubstr(R"("method":"gptq")"));
  EXPECT_THAT(model.info().measurements, HasSubstr(R"("count":252)"));
}

TEST(StoredFiles, Format1) {
  expect_last_logits("format1-gpt2.planish", {-0.8722F, -0.2194F, 0.1472F, -1.0072F, -0.1919F, -0.0400F});
  expect_last_logits("format1-qwen3.planish", {-0.0836F, 1.1471F, -0.0761F, 1.2089F, 1.0369F, -0.4318F});
}

// A static int8 convolution, pooling and a GRU's loop.
TEST(StoredFiles, Format1Network) {
  const Tensor x(DType::f32, {1, 2, 8, 12});
  for (float angle = 0; float& value : x.values<float>()) value = std::sin(angle++);
  const Tensor logits = Model(stored_file("format1-network.planish")).run({{"x", x}}).at("logits");
  // PyTorch's for the float model, which rounding moved by under a thousandth.
  EXPECT_THAT(std::vector(logits.values<float>().begin(), logits.values<float>().end()),
              testing::Pointwise(testing::FloatNear(0.003F), {0.1611F, -0.2435F, -0.0340F}));
}

}  // namespace
}  // namespace planish
