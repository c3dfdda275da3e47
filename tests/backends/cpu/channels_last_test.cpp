// Convolutions with constant filters, which run on channels-last images, and the operators between them.

#include "backends/cpu/cpu_conformance.h"
#include "ops/convolution.h"

namespace planish {
namespace {

Term convolved(TestGraph& g, Term x, int64_t outputs, const WindowSpec& window, int64_t groups = 1) {
  Index filter{outputs, *x.shape()[1].known() / groups};
  filter.insert(filter.end(), window.kernel.begin(), window.kernel.end());
  const float size = std::sqrt(static_cast<float>(outputs) / static_cast<float>(element_count(filter)));
  return x.apply(Conv{window, groups}, g.constant(make_constant(random_tensor(filter, size))), g.vector(outputs));
}

WindowSpec square_window(int64_t side, int64_t stride = 1, int64_t axes = 2) {
  return {Index(axes, side), Index(axes, stride), Index(axes, 1), Index(2 * axes, side / 2)};
}

Term clipped(Term x) { return x.call("Max", x.scalar(-0.25)).call("Min", x.scalar(0.5)); }

TEST_P(CpuConformance, ASignalOfAnyLengthEndsInOneChannel) {
  TestGraph g;
  g.inputs.push_back(random_tensor({2, 4, 37}));
  const Term x{&g.graph, g.graph.add_input("x", {DType::f32, {2, 4, Dim::symbol("length")}})};
  const Term hidden = convolved(g, x, 8, square_window(3, 2, 1)).apply(Activation{"relu"});
  g.output(convolved(g, hidden, 1, square_window(3, 1, 1)));
  expect_defined_result(g);
}

TEST_P(CpuConformance, ChannelsLastWindowsOfAnyShape) {
  for (int round = 0; round < 40; ++round) {
    Index input{up_to(2), round % 2 ? up_to(5) : 15 + up_to(20)};
    WindowSpec window{.auto_pad = round % 7 ? "NOTSET" : "SAME_UPPER"};
    for (int64_t axis = up_to(2); axis > 0; --axis) {
      input.push_back(6 + up_to(8));
      window.kernel.push_back(up_to(3));
      window.strides.push_back(up_to(3));
      window.dilations.push_back(up_to(2));
      window.pads.insert(window.pads.end(), {up_to(4) - 1, up_to(4) - 1});
    }
    TestGraph g;
    const Term x = convolved(g, g.input(random_tensor(input)), input[1], square_window(1, 1, std::ssize(input) - 2));
    g.output(clipped(convolved(g, x, round % 4 ? up_to(20) : 32, window)));
    const Term filtered = convolved(g, x, input[1], window, input[1]);
    g.output(round % 3 ? clipped(filtered) : filtered.apply(Activation{"silu"}));
    std::ranges::fill(window.dilations, 1);
    window.ceil_mode = round % 2;
    for (size_t index = 0; index < window.pads.size(); ++index)
      window.pads[index] = std::min(window.pads[index], window.kernel[index % window.kernel.size()] - 1);
    for (const char* function : {"max", "mean", "padded_mean"}) g.output(x.apply(Pool{window, function}));
    launches(g);
    expect_defined_result(g);
  }
}

TEST_P(CpuConformance, WinogradAtTheEdgesOfItsTiles) {
  // Batch, channels, outputs, height, width and padding. The last is too large a filter for tiles of 4.
  constexpr int64_t kCases[][6] = {
      {1, 32, 32, 1, 1, 1}, {2, 48, 33, 5, 7, 0}, {1, 32, 40, 3, 3, 2}, {19, 32, 32, 1, 21, 1}, {1, 144, 130, 3, 2, 1}};
  for (const auto& [batch, channels, outputs, height, width, padding] : kCases) {
    TestGraph g;
    WindowSpec window = square_window(3);
    window.pads = Index(4, padding);
    const Term y = convolved(g, g.input(random_tensor({batch, channels, height, width})), outputs, window);
    g.output((y + g.input(random_tensor(*fixed_shape(y.shape())))).apply(Activation{"relu"}));
    EXPECT_THAT(kernel_names(g), testing::Contains("Conv Winograd"));
    expect_defined_result(g);
  }
}

TEST_P(CpuConformance, WinogradAlongOneAxis) {
  const std::array<WindowSpec, 4> windows{{{{3, 1}, {1, 1}, {1, 1}, {1, 0, 1, 0}},
                                           {{1, 3}, {1, 1}, {1, 1}, {0, 2, 0, 0}},
                                           {{3, 1}, {1, 2}, {1, 3}, {0, 1, 0, 2}},
                                           {{1, 3}, {3, 1}, {1, 1}, {}, "SAME_UPPER"}}};
  for (WindowSpec window : windows) {
    window.pads.resize(4);
    for (const auto& [channels, outputs, height, width] : {std::array<int64_t, 4>{32, 33, 9, 14}, {240, 210, 3, 3}}) {
      TestGraph g;
      const Term y = convolved(g, g.input(random_tensor({2, channels, height, width})), outputs, window);
      g.output((y + g.input(random_tensor(*fixed_shape(y.shape())))).apply(Activation{"relu"}));
      EXPECT_THAT(kernel_names(g), testing::Contains("Conv Winograd"));
      expect_defined_result(g);
    }
  }
}

TEST_P(CpuConformance, AConvolutionAndItsChannelFiltersAreOneLaunch) {
  for (int round = 0; round < 16; ++round) {
    WindowSpec window{
        {3, 3}, {up_to(3), up_to(2)}, {up_to(2), 1}, {up_to(4) - 1, up_to(4) - 1, up_to(2), up_to(3) - 1}};
    if (round % 4 == 3) window.kernel = {up_to(3), up_to(4)};
    const int64_t channels = round == 0 ? 400 : 15 + up_to(60);
    const Index shape = round == 0 ? Index{1, 2, 5, 60} : Index{up_to(3), up_to(4), 8 + up_to(24), 6 + up_to(12)};
    TestGraph g;
    const Term wide =
        convolved(g, g.input(random_tensor(shape)), channels, round % 3 ? square_window(3, 2) : square_window(1));
    const Term y = convolved(g, clipped(wide), channels, window, channels);
    g.output(round % 2 ? clipped(y) : y.apply(Activation{"silu"}));
    EXPECT_THAT(kernel_names(g), testing::Contains("Conv f32 x f32, depthwise"));
    expect_defined_result(g);
  }
}

TEST_P(CpuConformance, ChannelsStayLastBetweenConvolutions) {
  for (const int64_t axes : {1, 2}) {
    TestGraph g;
    Index shape{2, 3};
    shape.resize(2 + axes, 9);
    Index by_channel(axes + 1, 1);
    by_channel[0] = 16;
    const WindowSpec point = square_window(1, 1, axes);
    const Term stem = clipped(convolved(g, g.input(random_tensor(shape)), 16, square_window(3, 2, axes)));
    const Term filtered =
        convolved(g, stem, 16, square_window(3, 1, axes), 16) * stem.constant(random_tensor(by_channel));
    const Term gate = convolved(g, filtered.reduce("Mean", axes_between(2, 2 + axes)), 16, point).call("Sigmoid");
    const Term joined = concat({convolved(g, filtered * gate, 16, point) + stem, stem.call("Tanh")}, 1);
    g.output(convolved(g, joined.apply(Pool{square_window(3, 2, axes)}), 5, point));
    EXPECT_EQ(std::ranges::count(kernel_names(g), "Transpose"), 2);
    g.output(joined.move_axis(1, -1));
    g.output(stem + g.input(random_tensor({5})));
    g.output(stem.reduce("Max", {1}));
    launches(g);
    expect_defined_result(g);
  }
}

TEST_P(CpuConformance, BoundsAndPoolsPassOnANan) {
  const Tensor image = random_tensor({1, 2, 4, 4});
  image.values<float>()[5] = NAN;
  TestGraph g;
  const Term x = clipped(convolved(g, g.input(image), 32, square_window(1)));
  g.output(clipped(convolved(g, x, 32, square_window(1), 32)).apply(Pool{square_window(3, 2)}));
  expect_each_element(g, 0, kFloatGap);
}

}  // namespace
}  // namespace planish
