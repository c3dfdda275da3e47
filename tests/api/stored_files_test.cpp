// Files that earlier versions wrote must keep giving the logits that they gave then.

#include "support/stored_files.h"

#include <cmath>

#include "base/tensor.h"
#include "planish/planish.h"

namespace planish {
namespace {

void expect_last_logits(const char* file, const std::vector<float>& expected, int count = 252) {
  // Another instruction set may round an int8 activation the other way, which moves a logit by about a thousandth.
  constexpr float kGap = 0.01F;
  Model model(stored_file(file));
  const Tensor ids = make_tensor(DType::i64, {1, 8}, std::vector<int64_t>{10, 20, 30, 40, 50, 60, 70, 80});
  const Tensor logits = model.run({{"input_ids", ids}}).at("logits");
  const std::span<const float> last = logits.values<float>().last(model.info().vocabulary).first(expected.size());
  EXPECT_THAT(std::vector(last.begin(), last.end()), testing::Pointwise(testing::FloatNear(kGap), expected));
  EXPECT_EQ(model.detokenize(model.tokenize_chat({{"user", "Hi"}})), "user: Hi\nassistant:");
  EXPECT_THAT(model.info().recipe, HasSubstr(R"("method":"gptq)"));
  EXPECT_THAT(model.info().measurements, HasSubstr(fmt::format(R"("count":{},)", count)));
}

TEST(StoredFiles, Format1) {
  expect_last_logits("format1-gpt2.planish", {-0.8722F, -0.2194F, 0.1472F, -1.0072F, -0.1919F, -0.0400F});
  expect_last_logits("format1-qwen3.planish", {-0.0836F, 1.1471F, -0.0761F, 1.2089F, 1.0369F, -0.4318F});
}

// Every vq type, so that no book can change unnoticed, and VPTQ with and without residuals.
TEST(StoredFiles, Format1Codebooks) {
  expect_last_logits("format1-codebooks.planish", {-0.6057F, 0.0337F, -0.6836F, 0.2491F, 0.0162F, 0.8666F}, 1532);
  expect_last_logits("format1-vptq.planish", {-1.4005F, -0.0230F, -0.5143F, 0.3113F, 0.1728F, 1.2742F}, 1532);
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

// planish rounded nothing in these, so the numbers are transformers', to the four places shown.
void expect_exact_logits(const char* file, const std::vector<float>& expected) {
  Model model(stored_file(file));
  const Tensor ids = make_tensor(DType::i64, {1, 8}, std::vector<int64_t>{10, 20, 30, 40, 50, 60, 70, 80});
  std::map<std::string, Tensor> inputs;
  for (const TensorInfo& input : model.info().inputs) inputs[input.name] = ids;
  const Tensor logits = model.run(inputs).at("logits");
  const std::span<const float> last = logits.values<float>().last(logits.shape().back()).first(expected.size());
  EXPECT_THAT(std::vector(last.begin(), last.end()), testing::Pointwise(testing::FloatNear(1e-4F), expected)) << file;
}

TEST(StoredFiles, Format1Families) {
  expect_exact_logits("format1-packed-experts.planish", {0.8113F, -0.6910F, -0.0939F, -0.7833F});
  expect_exact_logits("format1-longrope.planish", {-0.3662F, -0.1344F, 0.2609F, -0.4280F});
  expect_exact_logits("format1-t5.planish", {-0.0442F, 0.1293F, -0.1807F, 0.0541F});
  const Finding best = Model(stored_file("format1-classifier.planish")).predict({.text = "a b"}).findings.at(0);
  EXPECT_EQ(best.label, "yes");
  EXPECT_NEAR(best.score, 0.5736, 1e-4);
}

}  // namespace
}  // namespace planish
