// The conformance of products, sums and pools between fixed grids.

#include "backends/conformance/conformance.h"
#include "ops/control_flow.h"
#include "ops/convolution.h"
#include "ops/grid.h"
#include "ops/layers.h"

namespace planish {
namespace {

// With scales that are powers of two and biases that are whole units, floats too give the exact result.
Grid byte_grid(float scale, float zero_point) { return {.scales = {scale}, .zero_points = {zero_point}}; }

// Its codes fill their range, so that many pairs of products pass 16 bits.
Term weight_on_grid(TestGraph& g, int64_t outputs, int64_t depth, int bits) {
  Grid grid{.type = {bits}, .is_symmetric = true, .axis = 0};
  grid.scales.assign(outputs, 1 / grid.middle_code());
  grid.zero_points.assign(outputs, grid.middle_code());
  return g.constant(grid.stored(random_tensor({outputs, depth}), true).whole);
}

Term whole_bias(TestGraph& g, int64_t outputs) {
  return g.constant(make_constant(byte_grid(0.25F, 128).rounded(random_tensor({outputs}))));
}

TEST_P(Conformance, ConvolutionsBetweenFixedGridsStayInBytes) {
  for (int round = 0; round < 12; ++round) {
    const int64_t channels = up_to(round % 2 ? 40 : 8);
    const int64_t outputs = up_to(round % 4 ? 40 : 150);
    const int64_t side = round % 3 ? 3 : 1;
    const int bits = round % 4 == 1 ? 4 : 8;
    const WindowSpec window{{side, side}, {1, 1}, {1, 1}, Index(4, side / 2)};
    TestGraph g;
    const auto convolved = [&](Term x, int64_t inputs) {
      return x.apply(Conv{window}, weight_on_grid(g, outputs, inputs * side * side, bits), whole_bias(g, outputs));
    };
    const Term x = byte_grid(0x1p-7F, std::array{0.0F, 77.0F, 255.0F}.at(round % 3))
                       .encode(g.input(random_tensor({up_to(2), channels, 6 + up_to(8), 9})));
    const Grid inner = byte_grid(0x1p-4F, round % 2 ? 0 : 30);
    const Term first = inner.encode(convolved(x, channels).apply(Activation{"relu"}));
    const Term pooled = inner.encode(first.apply(Pool{{{3, 3}, {2, 2}, {1, 1}, {1, 1, 1, 1}}}));
    const Term second = byte_grid(0x1p-1F, 120).encode(convolved(pooled, outputs));
    // As in ONNX Runtime, a sum is rounded with its zero point, so an odd one would turn the ties.
    g.output(byte_grid(0x1p-2F, 10).encode((second + pooled).apply(Activation{"relu"})));
    expect_cpu_kernels(g,
                       testing::ElementsAre("cpu.ToCodes", "Transpose", "Conv int8 x int8 to int8", "cpu.Pool",
                                            "Conv int8 x int8 to int8", "cpu.AddCodes", "Transpose", "cpu.FromCodes"));
    // A device may multiply in f16, and then some codes come out one off.
    expect_defined_result(g, is_cpu() ? 0 : 0.05F);
  }
}

TEST_P(Conformance, ALoopWithoutACountMayStandBesideBytes) {
  TestGraph g;
  const Term x = byte_grid(0x1p-7F, 77).encode(g.input(random_tensor({1, 4, 6})));
  g.output(x.apply(Conv{{{1}, {1}, {1}, {0, 0}}}, weight_on_grid(g, 8, 4, 8)));
  const Term start = g.input(floats({}, {0}));
  const auto count_up = [](Body& body, const Values& in) {
    const Term next = Term{&body.graph(), in[Loop::kFirstCarried]} + 1;
    return Values{(next < next.scalar(5)).value, next.value};
  };
  g.output(start.with(add_loop(g.graph, nullptr, (start < start.scalar(5)).value, {start.value}, count_up)[0]));
  expect_defined_result(g);
}

TEST_P(Conformance, LinearOnAFixedGridThatOthersReadToo) {
  for (const int bits : {3, 8}) {
    for (const int64_t rows : {1, 7, 30}) {
      TestGraph g;
      const Term x = byte_grid(0x1p-7F, rows == 7 ? 0 : 140).encode(g.input(random_tensor({rows, 300})));
      g.output(x.apply(Linear{}, weight_on_grid(g, 45, 300, bits), whole_bias(g, 45)));
      g.output(x);
      expect_cpu_kernels(g, testing::ElementsAre("Encode", "Linear int8 x int8"));
      expect_defined_result(g);
    }
  }
}

}  // namespace
}  // namespace planish
