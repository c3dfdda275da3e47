// What the CPU's integer convolutions promise beyond the conformance suite.

#include "backends/cpu/cpu_conformance.h"
#include "ops/convolution.h"
#include "ops/quantization.h"

namespace planish {
namespace {

void expect_one_faithful_launch(const TestGraph& g) {
  // Sums of some hundred f32 terms in another order, and a zero point taken off after them.
  constexpr float kGap = 2e-5F;
  const std::vector<float> expected = values_of(run_as_defined(g.graph, g.inputs)[0]);
  for (const cpu::Isa& isa : cpu::tested_isas()) {
    CpuBackend backend(test_threads(), isa);
    const auto program = compile(g.graph.clone(), backend);
    // Images are turned on the way in and out.
    const auto computes = [](const Launch& launch) { return launch.kernel && launch.name() != "Transpose"; };
    ASSERT_EQ(std::ranges::count_if(program->launches, computes), 1) << program->text();
    EXPECT_TRUE(std::ranges::none_of(program->launches, &Launch::is_fallback));
    EXPECT_LE(relative_gap(values_of(run_once(g.graph.clone(), g.inputs, backend, test_threads())[0]), expected), kGap)
        << isa.name << text_of(g.graph);
  }
}

TestGraph filtered_convolution(const Index& shape, int64_t kernel, int64_t outputs, int64_t stride) {
  TestGraph g;
  const Term x = g.input(random_tensor(shape));
  const Constant weight = random_bytes_in_pairs(outputs, shape[1] * kernel * kernel);
  g.output(x.apply(Encode{Encode::int8_with_given_scale()}, x.scalar(0.01), x.scalar(20))
               .apply(Conv{{{kernel, kernel}, {1, 1}, {1, 1}, {0, 0, 0, 0}}}, g.constant(weight), g.vector(outputs))
               .apply(Activation{"relu"})
               .apply(Conv{{{3, 3}, {stride, stride}, {1, 1}, {1, 1, 1, 1}}, outputs},
                      g.constant(make_constant(random_tensor({outputs, 1, 3, 3}))), g.vector(outputs)));
  return g;
}

TEST(QuantizedLayers, ADepthwiseFilterJoinsTheConvolutionBeforeIt) {
  for (int round = 0; round < 8; ++round)
    expect_one_faithful_launch(
        filtered_convolution({up_to(3), up_to(40), 3 + up_to(20), 3 + up_to(20)}, up_to(2), 16 + up_to(60), up_to(2)));
}

TEST(QuantizedLayers, ThreadsChangeNoBitOfAFilteredConvolution) {
  const TestGraph g = filtered_convolution({3, 24, 30, 17}, 1, 70, 1);
  const auto on = [&](int count) {
    ThreadPool threads(count);
    CpuBackend backend(threads);
    return values_of(run_once(g.graph.clone(), g.inputs, backend, threads)[0]);
  };
  for (const int count : {2, 5}) EXPECT_EQ(on(count), on(1));
}

// Parallel vectors meet the bound that keeps sums in 16 bits. Each length of run is passed on the way up.
void expect_exact_sums(int zero_point, int size, const std::function<bool(int64_t place, int64_t column)>& is_loud) {
  constexpr int64_t kDepth = 300;
  constexpr int64_t kPlaces = 254;
  const auto sign = [&](int64_t column) { return size > 64 && column % 2 ? -1 : 1; };
  const Constant weight = random_weight(34, kDepth, Encoding::byte_weights());
  std::vector<uint8_t> codes(kDepth);
  for (int64_t row = 0; row < weight->rows(); ++row) {
    for (int64_t column = 0; column < kDepth; ++column) codes[column] = 128 + size * sign(row % 2) * sign(column);
    weight->write_codes(row, codes.data());
  }
  const Tensor x(DType::f32, {1, kDepth, kPlaces});
  for (int64_t i = 0; i < x.size(); ++i)
    if (is_loud(i % kPlaces, i / kPlaces))
      x.values<float>()[i] = static_cast<float>(i % kPlaces * sign(i / kPlaces) * (zero_point > 0 ? -1 : 1));
  TestGraph g;
  const Term in = g.input(x);
  g.output(in.apply(Encode{Encode::int8_with_given_scale()}, in.scalar(1), in.scalar(zero_point))
               .apply(Conv{{{1}, {1}, {1}, {0, 0}}}, g.constant(weight)));
  expect_one_faithful_launch(g);
}

TEST(QuantizedLayers, NarrowSumsAreExactOnBothSidesOfTheirBound) {
  for (const int zero_point : {0, -127, 127, 31})
    for (const int size : {16, 43, 64, 127}) expect_exact_sums(zero_point, size, [](int64_t, int64_t) { return true; });
}

TEST(QuantizedLayers, NarrowSumsOverlookNoRowAndNoRun) {
  for (int64_t loud = 0; loud < 4; ++loud) {
    expect_exact_sums(-127, 64, [&](int64_t place, int64_t) { return place % 4 == loud; });
    expect_exact_sums(-127, 64, [&](int64_t, int64_t column) { return column / 16 % 4 == loud; });
    expect_exact_sums(-127, 64, [&](int64_t, int64_t column) { return column / 2 % 4 == loud; });
  }
}

TEST(QuantizedLayers, AMatrixMultipliesPatches) {
  TestGraph g;
  const WindowSpec window{{2, 3}, {2, 1}, {1, 2}, {1, 0, 1, 2}};
  const Term x = g.input(random_tensor({2, 3, 6, 7}));
  const Term weight = g.constant(random_weight(4, 18));
  g.output(x.apply(Conv{window}, weight));
  g.output(x.apply(Patches{window}).apply(Linear{}, weight).move_axis(-1, 1));
  const std::vector<Tensor> results = run_as_defined(g.graph, g.inputs);
  EXPECT_LE(relative_gap(values_of(results[0]), values_of(results[1])), 1e-6F);
}

}  // namespace
}  // namespace planish
