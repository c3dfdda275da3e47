// The conformance of convolutions with matrices, and of activations with given scales.

#include "backends/conformance/conformance.h"
#include "ops/convolution.h"
#include "ops/quantization.h"

namespace planish {
namespace {

TEST_P(Conformance, ConvolutionsOfAnyShapeAndEncoding) {
  const std::array encodings{Encoding::integer_weights(8), Encoding::integer_weights(4), Encoding::integer_weights(5),
                             Encoding::integer_weights(6), Encoding::floats(DType::f16), Encoding{},
                             Encoding::byte_weights(),     foreign_encodings()[0],       Encoding::byte_weights()};
  for (int round = 0; round < 54; ++round) {
    const Encoding& encoding = encodings.at(round % encodings.size());
    Index shape{up_to(2), up_to(40)};
    WindowSpec window;
    for (int64_t axis = up_to(2); axis > 0; --axis) {
      shape.push_back(4 + up_to(8));
      window.kernel.push_back(up_to(3));
      window.strides.push_back(up_to(2));
      window.dilations.push_back(up_to(2));
      window.pads.insert(window.pads.end(), {up_to(3) - 1, up_to(3) - 1});
    }
    if (round % 5 == 0) {  // each pixel is a patch
      std::ranges::fill(window.kernel, 1);
      window.strides = window.kernel;
      std::ranges::fill(window.pads, 0);
      shape[1] *= 8;
    }
    Index by_channel(shape.size() - 1, 1);
    by_channel[0] = shape[1];
    Index by_image(shape.size(), 1);
    by_image[0] = shape[0];

    TestGraph g;
    Term x = g.input(random_tensor(shape)) * g.constant(make_constant(random_tensor(by_channel)));
    if (encoding.is_integer() && round < 45) {
      const auto each = [&](float first, float second) {
        return g.input(floats(by_image, shape[0] == 1 ? std::vector{first} : std::vector{first, second}));
      };
      x = x.apply(Encode{Encode::int8_with_given_scale()}, each(0.01F, 0.03F), each(round % 2 ? -127 : 20, 127));
    }
    const int64_t outputs = up_to(40);
    const int64_t depth = shape[1] * element_count(window.kernel);
    const Constant weight =
        round % encodings.size() == 8 ? random_bytes_in_pairs(outputs, depth) : random_weight(outputs, depth, encoding);
    const Term y = x.apply(Conv{window}, g.constant(weight), g.vector(outputs));
    g.output(round % 4 == 0 ? y : (y + g.input(random_tensor(*fixed_shape(y.shape())))).apply(Activation{"relu"}));
    // Images are turned on the way in and out.
    expect_cpu_kernels(g, testing::Contains(testing::Ne("Transpose")).Times(1));
    expect_defined_result(g);
  }
}

TEST_P(Conformance, LinearSaturatesAtAGivenScale) {
  for (const int bits : {4, 5, 6, 8}) {
    for (const int64_t rows : {1, 11}) {
      TestGraph g;
      const Term x = g.input(random_tensor({rows, 300}));
      const Term weight = g.constant(random_weight(20, 300, Encoding::integer_weights(bits)));
      g.output(x.apply(Encode{Encode::int8_with_given_scale()}, x.scalar(0.005)).apply(Linear{}, weight));
      EXPECT_EQ(launches(g), 1);
      expect_defined_result(g);
    }
  }
}

TEST_P(Conformance, LinearOnTheGridThatSpansItsInput) {
  std::vector weights{random_bytes_in_pairs(70, 320), random_bytes_in_pairs(70, 300),
                      random_weight(70, 320, Encoding::rows_of(Encoding::Codes::integer)),
                      random_weight(70, 300, Encoding::rows_of(Encoding::Codes::integer))};
  for (const int bits : {4, 5, 6, 8}) weights.push_back(random_weight(70, 320, Encoding::integer_weights(bits)));
  for (const Encoding& encoding : foreign_encodings()) weights.push_back(random_weight(70, 256, encoding));
  for (size_t round = 0; round < 3 * weights.size(); ++round) {
    const Constant& weight = weights[round / 3];
    // The zero point lies inside, and then at either end, where most codes are the lowest or the highest.
    const Tensor numbers = random_tensor({round % 2 ? 1 : 13, weight->columns()});
    for (float& x : numbers.values<float>())
      x = round % 3 == 0 ? x : round % 3 == 1 ? std::max(x, 0.5F) - 0.5F : std::min(x, -0.5F) + 0.5F;
    TestGraph g;
    const Term x = g.input(numbers);
    g.output(x.with(SpanningGrid::encode(g.graph, x.value))
                 .apply(Linear{}, g.constant(weight), g.vector(70))
                 .apply(Activation{"relu"}));
    expect_defined_result(g);
  }
}

TEST_P(Conformance, AGivenScaleHidesNoNan) {
  TestGraph g;
  const Term x = g.input(floats({1, 1, 2}, {1, NAN}));
  const Constant weight = random_weight(1, 2, Encoding::integer_weights(8));
  const auto encoded = [&] { return x.apply(Encode{Encode::int8_with_given_scale()}, x.scalar(1)); };
  g.output(encoded().apply(Linear{}, g.constant(weight)));
  g.output(encoded().apply(Conv{{{2}, {1}, {1}, {0, 0}}}, g.constant(weight)).apply(Activation{"relu"}));
  for (const Tensor& result : run(g)) EXPECT_THAT(values_of(result), ElementsAre(testing::IsNan()));
}

TEST_P(Conformance, ANanStaysInItsImage) {
  TestGraph g;
  const Term x = g.input(floats({3, 1, 2}, {1, 2, 1, 5, 3, 4}));
  g.output(x.apply(Encode{Encode::int8_with_given_scale()}, x.scalar(1))
               .apply(Conv{{{2}, {1}, {1}, {0, 0}}}, g.constant(random_weight(1, 2, Encoding::integer_weights(8)))));
  expect_defined_result(g);
  const std::vector<float> clean = values_of(run(g)[0]);
  g.inputs[0].values<float>()[3] = NAN;
  EXPECT_THAT(values_of(run(g)[0]), ElementsAre(clean[0], testing::IsNan(), clean[2]));
}

}  // namespace
}  // namespace planish
