#include <thread>

#include "planish/planish.h"
#include "support/stored_files.h"

namespace planish {
namespace {

class PublicApi : public testing::Test {
 protected:
  void SetUp() override { show_progress(false); }

  const std::string file_ = stored_file("format1-gpt2.planish");
  GenerateOptions sampled_{.max_tokens = 20, .sampling = {.temperature = 1, .seed = 7}, .ignore_end_of_text = true};
};

TEST_F(PublicApi, StreamedPiecesAddUpAndAWarmCacheChangesNothing) {
  Model model(file_);
  const Generation cold = model.generate("Once", sampled_);
  std::string streamed;
  sampled_.on_text = [&](std::string_view piece) { streamed += piece; };
  EXPECT_EQ(model.generate("Once", sampled_).ids, cold.ids);
  EXPECT_EQ(streamed, cold.text);
  EXPECT_EQ(cold.ids.size(), 20);
}

TEST_F(PublicApi, AModelSurvivesErrors) {
  Model model(file_);
  const Generation before = model.generate("Once", sampled_);
  EXPECT_THROW(model.generate(std::string(65, 'a')), Error);
  EXPECT_THROW(model.generate("Once", {.sampling = {.top_p = 2}}), UsageError);
  GenerateOptions failing = sampled_;
  failing.on_text = [](auto) { throw std::logic_error("the caller's"); };
  EXPECT_THROW(model.generate("Twice", failing), std::logic_error);
  interrupt();
  EXPECT_THROW(model.generate("Thrice"), Interrupted);
  EXPECT_EQ(model.generate("Once", sampled_).ids, before.ids);
}

TEST_F(PublicApi, SeparateModelsRunAtOnce) {
  std::array<std::vector<int32_t>, 3> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& ids : results) threads.emplace_back([&] { ids = Model(file_).generate("Once", sampled_).ids; });
  }
  EXPECT_THAT(results, testing::Each(Model(file_).generate("Once", sampled_).ids));
}

TEST_F(PublicApi, QuantizeEvaluateAndBenchmarkAgree) {
  const TemporaryFolder folder;
  QuantizeOptions options{.output = folder.path() / "out.planish", .effort = "quick", .size = 100, .requantize = true};
  EXPECT_THROW(quantize(file_, options), BudgetError);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));

  options.size = 27'000;
  const QuantizeReport report = quantize(file_, options);
  EXPECT_LE(report.result.bytes, estimate_quantize(file_, options).bytes);
  const Evaluation evaluation = evaluate({report.output, file_}, {.reference = file_, .limit = 4});
  EXPECT_GT(evaluation.results[0].kl->value, 0);
  EXPECT_EQ(evaluation.results[1].kl->value, 0);
  const Benchmark timed = benchmark({report.output}, {.prompt_tokens = 8, .new_tokens = 4, .iterations = 1});
  EXPECT_EQ(timed.results[0].bytes, report.result.bytes);
}

}  // namespace
}  // namespace planish
