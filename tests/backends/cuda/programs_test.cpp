// Whole Programs on a device: transfers, events, recordings, the KV cache, and what is left to the CPU.

#include "backends/cuda/cuda_target.h"
#include "backends/cuda/open_gpu.h"
#include "compiler/precision.h"
#include "ops/scattering.h"
#include "ops/selection.h"
#include "runtime/paged_decoder.h"

namespace planish {
namespace {

constexpr float kModelGap = 1e-4F;  // f32 rounding through a few layers

std::vector<TokenId> random_tokens(int64_t length) {
  const Tensor ids = random_ids(1, length);
  return {ids.values<int64_t>().begin(), ids.values<int64_t>().end()};
}

PagedDecoder decoder_on(Backend& backend, const Graph& model, int64_t pages) {
  return {compile(paged_for_generation(model), backend, kPagedResidence), test_threads(), pages};
}

int64_t segments_on(const Program& program, Stream stream) {
  return std::ranges::count(program.segments, stream, &Segment::stream);
}

void expect_ragged_steps_to_agree(const Graph& model, const CudaSettings& settings, float gap) {
  CudaOverCpu backend(settings);
  std::array decoders{decoder_on(backend.cuda, model, 12), decoder_on(backend.cpu, model, 12)};
  std::array<std::array<Sequence, 3>, 2> sequences;
  for (int round = 0; round < 14; ++round) {
    std::array<std::vector<Decoder::Extension>, 2> steps;
    std::array<std::vector<TokenId>, 3> added;
    for (size_t index = 0; index < added.size(); ++index) {
      const int64_t kept = round % 7 ? INT32_MAX : up_to(60);
      added[index] = random_tokens(round % 7 || index == 1 ? 1 : 50 + up_to(60));
      for (const int side : {0, 1}) {
        decoders[side].truncate(sequences[side][index], kept);
        steps[side].push_back({&sequences[side][index], added[index]});
      }
    }
    const Logits actual = decoders[0].step(steps[0]);
    const Logits expected = decoders[1].step(steps[1]);
    for (int row = 0; row < 3; ++row) EXPECT_LE(relative_gap(actual[row], expected[row]), gap) << "in round " << round;
  }
}

TEST(CudaPrograms, RaggedStepsAgreeWithTheCpu) {
  for (const int64_t window : {0, 45}) {
    Graph model = tiny_language_model(2, window);
    expect_ragged_steps_to_agree(model, {}, kModelGap);
    keep_state_in(DType::f16, model);
    expect_ragged_steps_to_agree(model, {}, 2 * 3 * 0x1p-11F);  // two layers, each rounding as its conformance allows
  }
}

TEST(CudaPrograms, AStepOfDecodingIsOneRunOfKernels) {
  CudaOverCpu backend;
  const auto program = compile(paged_for_generation(tiny_language_model()), backend.cuda, kPagedResidence);
  ASSERT_EQ(program->segments.size(), 3) << program->text();
  EXPECT_EQ(program->segments[2].stream, Stream::compute);
  EXPECT_TRUE(program->segments[2].is_repeatable);
  EXPECT_THAT(program->segments[2].waits, ElementsAre(Segment::Wait{Stream::compute, 1}));
}

TEST(CudaPrograms, LayersThatDoNotFitRunOnTheCpu) {
  const Graph model = tiny_language_model(4);
  for (const uint64_t memory : {1, 60'000, 130'000, 190'000}) {
    const CudaSettings settings{.memory = memory, .context = 64};
    CudaOverCpu backend(settings);
    testing::internal::CaptureStderr();
    const auto program = compile(paged_for_generation(model), backend.cuda, kPagedResidence);
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("the later layers run on the cpu"));
    EXPECT_LE(backend.cuda.weight_bytes(), memory);
    EXPECT_EQ(segments_on(*program, Stream::compute) > 0, memory > 1) << program->text();
    EXPECT_LE(segments_on(*program, Stream::compute), 2) << program->text();
    expect_ragged_steps_to_agree(model, settings, kModelGap);
  }
}

TEST(CudaPrograms, TheKvCacheKeepsItsPagesAsItGrows) {
  const Graph model = tiny_language_model(1);
  CudaOverCpu backend;
  std::array decoders{decoder_on(backend.cuda, model, 40), decoder_on(backend.cpu, model, 40)};
  const void* first_block = decoders[0].cache().layers()[0].data();
  std::array<std::array<Sequence, 30>, 2> sequences;
  for (int round = 0; round < 60; ++round) {
    const std::vector<TokenId> added = random_tokens(2);
    EXPECT_LE(relative_gap(decoders[0].feed(sequences[0][round % 30], added)[0],
                           decoders[1].feed(sequences[1][round % 30], added)[0]),
              kModelGap);
  }
  EXPECT_NE(decoders[0].cache().layers()[0].data(), first_block);
}

TEST(CudaPrograms, WeightsAreSharedAndThenFreed) {
  const Graph model = tiny_language_model();
  CudaOverCpu backend;
  auto paged = compile(paged_for_generation(model), backend.cuda);
  const uint64_t bytes = backend.cuda.weight_bytes();
  auto whole = compile(model.clone(), backend.cuda);
  EXPECT_LT(backend.cuda.weight_bytes(), bytes + 1000);
  paged = whole = nullptr;
  EXPECT_EQ(backend.cuda.weight_bytes(), 0);
}

// Buffers are reused at once, so a missing event loses a value.
TEST(CudaPrograms, ValuesCrossInAnyOrderAndAgainAndAgain) {
  CudaOverCpu backend;
  testing::internal::CaptureStderr();
  for (int round = 0; round < 60; ++round) {
    Graph graph;
    const TensorType type{DType::f32, {Dim::symbol("rows"), 6}};
    Terms made{{&graph, graph.add_input("a", type)}, {&graph, graph.add_input("b", type)}};
    for (int step = 0; step < 24; ++step) {
      const Term x = made[made.size() - up_to(2)];
      const Term other = made[up_to(std::ssize(made)) - 1];
      const int64_t kind = up_to(8);
      made.push_back(kind == 1   ? x.call("Atan")  // on the host
                     : kind == 2 ? x.call("LogAddExp", other)
                     : kind == 3 ? x.reshape({type.shape[0] * 2, 3}).apply(Softmax{}).reshape(type.shape)
                     : kind == 4 ? x.apply(Reduce{"Mean"}, x.integers({0})).expand(other.sizes())
                                 : (x - other).call("Tanh"));
      if (step == 23 || up_to(8) == 1) graph.add_output("out", made.back().value);
    }
    Executor executor(compile(graph.clone(), backend.cuda), test_threads());
    for (const int64_t rows : {3, 3, 3, 40, 3, 3, 3}) {
      const std::vector inputs{random_tensor({rows, 6}), random_tensor({rows, 6})};
      const std::vector<Tensor> expected = run_as_defined(graph, inputs);
      for (size_t index = 0;
           const TensorView& result : executor.run(std::array{TensorView(inputs[0]), TensorView(inputs[1])}))
        for (size_t at = 0; const float wanted : expected[index++].values<float>())
          ASSERT_NEAR(result.as<float>()[at++], wanted, kModelGap) << executor.program().text();
    }
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("these operators run on the cpu: Atan"));
}

TEST(CudaPrograms, ARecordingNeverHoldsOnToAnOperandThatChanges) {
  TestGraph g;
  const Term x = g.input(random_tensor({8, 3}));
  const Term start = g.input(make_tensor<int64_t>(DType::i64, {1}, {0}));
  Term rows = x.call("Tanh").slice(0, start, start + start.integer(2)).reduce("Add", {0});
  for (int step = 0; step < 5; ++step) rows = rows.call("Sin");
  g.output(rows);
  g.output(x.call("Relu").apply(NonZero{}).cast(DType::f32).call("Sin").call("Cos").call("Abs").call("Sqrt"));
  CudaOverCpu backend;
  Executor executor(compile(g.graph.clone(), backend.cuda), test_threads());
  for (int64_t first = 0; first < 6; ++first) {
    g.inputs = {random_tensor({8, 3}), make_tensor<int64_t>(DType::i64, {1}, {first})};
    const Views results = executor.run(std::vector<TensorView>(g.inputs.begin(), g.inputs.end()));
    for (size_t index = 0; const Tensor& expected : run_as_defined(g.graph, g.inputs))
      EXPECT_LE(relative_gap(values_of(results[index++].copy()), values_of(expected)), kFloatGap);
  }
}

TEST(CudaPrograms, ARecordingNeverHoldsOnToABufferThatMoves) {
  TestGraph g;
  const Term x = g.input(random_tensor({12}));
  const Term start = g.input(make_tensor<int64_t>(DType::i64, {1}, {0}));
  const Term sizes = g.input(make_tensor<int64_t>(DType::i64, {2}, {1, 12}));
  const Term grown = x.expand(sizes).reduce("Add", {0, 1}).call("Atan");
  const Term fixed = x.slice(0, start, start + start.integer(4)).reshape_to({2, 2});
  const Term through_host = (x.call("Sin") + grown).call("Atan").reduce("Max", {0, 1});
  g.output((fixed + through_host).call("Sin").call("Cos").call("Abs").call("Sqrt"));
  CudaOverCpu backend;
  Executor executor(compile(g.graph.clone(), backend.cuda), test_threads());
  for (int64_t run = 0; run < 8; ++run) {
    g.inputs = {random_tensor({12}), make_tensor<int64_t>(DType::i64, {1}, {run}),
                make_tensor<int64_t>(DType::i64, {2}, {run < 5 ? 1 : 500, 12})};
    const Views results = executor.run(std::vector<TensorView>(g.inputs.begin(), g.inputs.end()));
    EXPECT_LE(relative_gap(values_of(results[0].copy()), values_of(run_as_defined(g.graph, g.inputs)[0])), kModelGap);
  }
}

TEST(CudaPrograms, OtherConstantsThatDoNotFitStayOnTheCpu) {
  TestGraph g;
  Term x = g.input(random_tensor({2, 1, 400}));
  for (int layer = 0; layer < 3; ++layer) x = x.apply(MatMul{}, x.constant(random_tensor({2, 400, 400}, 0.05F)));
  g.output(x);
  CudaOverCpu backend({.memory = 4'000'000});
  const auto program = compile(g.graph.clone(), backend.cuda);
  EXPECT_EQ(std::ranges::count_if(program->launches, &Launch::is_left_to_host), 1) << program->text();
  EXPECT_LE(
      relative_gap(values_of(Executor(program, test_threads()).run(std::array{TensorView(g.inputs[0])})[0].copy()),
                   values_of(run_as_defined(g.graph, g.inputs)[0])),
      kFloatGap);
}

TEST(CudaPrograms, ASecondModelLeavesTheFirstItsRoom) {
  cuda::Gpu& gpu = cuda::open_gpu();
  cuda::DeviceWeights first_weights(gpu, test_threads());
  const cuda::DeviceWeights second_weights(gpu, test_threads());
  cuda::CardShare first(gpu, first_weights, 4'000'000'000);
  const cuda::CardShare second(gpu, second_weights, 0);
  const uint64_t alone = second.room();
  auto weight = first_weights.get(random_weight(10, 10), cuda::DeviceWeights::Form::stored);
  first.promise_state(500'000'000);
  constexpr double kPages = 5e7;  // a driver hands out memory in large pieces
  EXPECT_NEAR(static_cast<double>(alone - second.room()), 1.5e9, kPages);
  weight.reset();
  EXPECT_NEAR(static_cast<double>(second.room()), static_cast<double>(alone), kPages);
}

TEST(CudaPrograms, ABadIndexIsAnErrorAndTheNextRunIsRight) {
  TestGraph g;
  const Term ids = g.input(random_ids(1, 2));
  g.output(g.constant(random_weight(kTinyVocabulary, 8, Encoding::integer_weights(4))).take(0, ids));
  CudaOverCpu backend;
  Executor executor(compile(g.graph.clone(), backend.cuda), test_threads());
  for (const int64_t id : {kTinyVocabulary, -kTinyVocabulary - 1, INT64_MAX})
    EXPECT_THAT(
        error_of([&] { executor.run(std::array{TensorView(make_tensor<int64_t>(DType::i64, {1, 2}, {0, id}))}); }),
        HasSubstr(fmt::format("index {} is out of range for a table of 50 rows", id)));
  EXPECT_EQ(values_of(executor.run(std::array{TensorView(g.inputs[0])})[0].copy()),
            values_of(run_as_defined(g.graph, g.inputs)[0]));
}

TEST(CudaPrograms, RunningOutOfMemoryIsAnErrorWithANextStep) {
  CudaOverCpu backend;
  const std::unique_ptr<Queue> queue = backend.cuda.device().make_queue();
  EXPECT_THAT(error_of([&] { queue->allocate(size_t{1} << 42, Queue::Memory::device); }),
              AllOf(HasSubstr("out of GPU memory"), HasSubstr("--device-memory")));
  queue->finish();
}

}  // namespace
}  // namespace planish
