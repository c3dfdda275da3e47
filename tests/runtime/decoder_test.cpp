#include "runtime/paged_decoder.h"

#include "backends/cpu/cpu_backend.h"
#include "compiler/compile.h"
#include "compiler/precision.h"
#include "convert/onnx/export/lowering.h"
#include "runtime/past_decoder.h"
#include "support/graphs.h"

namespace planish {
namespace {

constexpr float kLogitGap = 1e-4F;  // f32 rounding through two layers

struct DecoderTest : testing::Test {
  CpuBackend cpu{test_threads()};

  static PagedDecoder decoder_for(const Graph& model, Backend& backend, int64_t pages) {
    return {compile(paged_for_generation(model), backend), test_threads(), pages};
  }
  static std::vector<TokenId> tokens(int64_t length) {
    const Tensor ids = random_ids(1, length);
    return {ids.values<int64_t>().begin(), ids.values<int64_t>().end()};
  }
  static void expect_last_logits(const Graph& model, const Sequence& sequence, std::span<const float> logits) {
    const std::vector<int64_t> ids(sequence.tokens.begin(), sequence.tokens.end());
    const Tensor all = run_as_defined(model, {make_tensor(DType::i64, {1, sequence.length()}, ids)})[0];
    EXPECT_LE(relative_gap(logits, all.values<float>().last(kTinyVocabulary)), kLogitGap);
  }
};

TEST_F(DecoderTest, APastServesSequencesThatPartAndJoin) {
  const Graph model = tiny_language_model(2, 7);
  for (const bool picks_rows : {false, true}) {
    Graph graph = onnx::with_past_and_present(picks_rows ? decoder_for_generation(model) : model.clone());
    graph.inputs()[0]->name = "input_ids";
    const PastInterface ports = PastInterface::of(graph).value_or(PastInterface{});
    PastDecoder decoder(std::make_shared<Executor>(compile(std::move(graph), cpu), test_threads()), ports);
    std::array<Sequence, 3> sequences;
    for (int round = 0; round < 24; ++round) {
      std::array<std::vector<TokenId>, 3> added;
      std::vector<Decoder::Extension> extensions;
      for (size_t index = 0; index < sequences.size(); ++index) {
        if (round % 4 == 0) decoder.truncate(sequences[index], static_cast<int64_t>(test_random()() % 3));
        added[index] = tokens(round % 8 == 3 ? 1 + static_cast<int64_t>(index % 2) : 2);
        extensions.push_back({&sequences[index], added[index]});
      }
      const Logits logits = decoder.step(extensions);
      for (int row = 0; row < 3; ++row) expect_last_logits(model, sequences[row], logits[row]);
    }
  }
}

TEST_F(DecoderTest, RaggedStepsOnReusedPagesEqualWholeSequences) {
  ReferenceBackend reference;
  for (Backend* backend : std::array<Backend*, 2>{&cpu, &reference}) {
    const Graph model = tiny_language_model(2, backend == &cpu ? 70 : 0);
    PagedDecoder decoder = decoder_for(model, *backend, 9);
    std::array<Sequence, 3> sequences;
    for (int round = 0; round < 8; ++round) {
      std::array<std::vector<TokenId>, 3> added;
      std::vector<Decoder::Extension> extensions;
      for (size_t index = 0; index < sequences.size(); ++index) {
        decoder.truncate(sequences[index], static_cast<int64_t>(test_random()() % 100));
        added[index] = tokens(test_random()() % 2 ? 1 : 1 + static_cast<int64_t>(test_random()() % 80));
        extensions.push_back({&sequences[index], added[index]});
      }
      const Logits logits = decoder.step(extensions);
      for (int row = 0; row < 3; ++row) expect_last_logits(model, sequences[row], logits[row]);
    }
  }
}

TEST_F(DecoderTest, FeedsALongPromptInChunks) {
  const Graph model = tiny_language_model(1);
  PagedDecoder decoder = decoder_for(model, cpu, 5);
  Sequence sequence;
  const Logits logits = decoder.feed(sequence, tokens(decoder.prompt_chunk() + 9));
  expect_last_logits(model, sequence, logits[0]);
}

TEST_F(DecoderTest, ThreadsShareTheKeysOfALongContext) {
  for (const int64_t window : {0, 530}) {
    const Graph model = tiny_language_model(1, window);
    PagedDecoder decoder = decoder_for(model, cpu, 12);
    std::array<Sequence, 2> sequences;
    decoder.feed(sequences[0], tokens(600), false);
    const std::vector<TokenId> added = tokens(3);
    const Logits logits =
        decoder.step(std::array<Decoder::Extension, 2>{{{&sequences[0], added}, {&sequences[1], added}}});
    for (int row = 0; row < 2; ++row) expect_last_logits(model, sequences[row], logits[row]);
  }
}

TEST_F(DecoderTest, KeepsKeysAndValuesInInt8) {
  Graph model = tiny_language_model(1, 150);
  const uint64_t float_bytes = KvCache::bytes_per_page(*compile(paged_for_generation(model), cpu), true);
  keep_state_in(DType::i8, model);
  EXPECT_LT(3 * KvCache::bytes_per_page(*compile(paged_for_generation(model), cpu), true), float_bytes);
  ReferenceBackend reference;
  for (Backend* backend : std::array<Backend*, 2>{&cpu, &reference}) {
    PagedDecoder decoder = decoder_for(model, *backend, 4);
    Sequence sequence;
    for (const int64_t count : {1, 200, 1, 5}) {
      const Logits logits = decoder.feed(sequence, tokens(count));
      expect_last_logits(model, sequence, logits[0]);
    }
  }
}

TEST_F(DecoderTest, GoesOnAfterAFailedStep) {
  const Graph model = tiny_language_model();
  PagedDecoder decoder = decoder_for(model, cpu, 1);
  Sequence sequence;
  decoder.feed(sequence, tokens(10));
  EXPECT_THAT(error_of([&] { decoder.feed(sequence, tokens(60)); }), HasSubstr("full at 64 tokens"));
  EXPECT_THAT(error_of([&] { decoder.feed(sequence, std::vector<TokenId>{50}); }), HasSubstr("token id 50"));
  request_interrupt();
  EXPECT_THROW(decoder.feed(sequence, tokens(5)), Interrupted);
  const Logits logits = decoder.feed(sequence, tokens(1));
  EXPECT_EQ(sequence.length(), 11);
  expect_last_logits(model, sequence, logits[0]);
}

TEST_F(DecoderTest, AnExecutorBindsEachShapeAndChecksIt) {
  const Graph model = tiny_language_model();
  Executor executor(compile(model.clone(), cpu), test_threads());
  for (const Tensor& ids : {random_ids(1, 3), random_ids(3, 20), random_ids(0, 4), random_ids(2, 1)}) {
    const Tensor logits = executor.run(std::array{TensorView(ids)})[0].copy();
    EXPECT_LE(relative_gap(values_of(logits), values_of(run_as_defined(model, {ids})[0])), kLogitGap);
  }
  EXPECT_THAT(error_of([&] { executor.run(std::array{TensorView(random_tensor({1, 2}))}); }),
              HasSubstr("'ids' is f32[1, 2] but the model takes i64[batch, length]"));
}

}  // namespace
}  // namespace planish
