#include "calib/block_walk.h"

#include "backends/cpu/cpu_backend.h"
#include "support/graphs.h"

namespace planish {
namespace {

TEST(Blocks, EndWhereOnlyTheResidualStreamCrosses) {
  const Graph model = tiny_language_model(2);
  std::vector<size_t> weights;
  for (const Block& block : find_blocks(model)) weights.push_back(block.weighted_nodes.size());
  EXPECT_THAT(weights, ElementsAre(1, 4, 2, 4, 2, 1));
}

TEST(BlockWalk, GivesTheStatisticsOfWholeRuns) {
  const Graph model = tiny_language_model(2);
  const std::vector<Sample> samples{{random_ids(1, 9)}, {random_ids(2, 3)}};
  CpuBackend cpu(test_threads());
  BlockWalk walk(model, samples, {cpu, test_threads()});
  const std::vector<Block> blocks = find_blocks(model);
  Progress progress("", 0);
  walk.run(blocks[0], {}, progress, 0);
  for (const Block& block : std::span(blocks).subspan(1)) {
    Value* tap = block.weighted_nodes.back()->inputs[0];
    Graph whole = model.slice({}, {{"tap", tap}});
    const Term x{&whole, whole.outputs()[0].value};
    const Term rows = x.reshape({x.shape()[0] * x.shape()[1], x.width()});
    whole.add_output("gram", rows.transpose({1, 0}).apply(MatMul{}, rows).value);
    std::vector<float> expected = values_of(run_as_defined(whole, samples[0])[1]);
    std::ranges::transform(expected, values_of(run_as_defined(whole, samples[1])[1]), expected.begin(),
                           [](float first, float second) { return (first + second) / 15; });
    EXPECT_LE(relative_gap(values_of(walk.run(block, {.taps = {{tap}}}, progress, 0)[0].hessian), expected), 1e-4F);
  }
}

TEST(TextData, NamesTheLineThatIsWrong) {
  EXPECT_THAT(error_of([] { parse_json_lines("{\"text\": \"a\"}\n\n{\"body\": \"b\"}", "a.jsonl"); }),
              HasSubstr("line 3 of a.jsonl has no \"text\""));
}

TEST(TextData, TheBuiltInPartsShareNothing) {
  const auto bytes_of = [](const TextData& data) {
    std::vector<Window> windows;
    for (const Document& document : data.documents) {
      std::string text = document.text;
      for (const ChatMessage& message : document.messages) text += message.content;
      windows.emplace_back(text.begin(), text.end());
    }
    return windows;
  };
  const std::vector<Window> judged = bytes_of(builtin_evaluation_text());
  EXPECT_LT(shared_share(judged, bytes_of(builtin_calibration_text())), 0.005);
  EXPECT_EQ(shared_share(judged, judged), 1);
}

}  // namespace
}  // namespace planish
