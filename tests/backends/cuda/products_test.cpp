// Each way that the CUDA back end has of multiplying by weights.

#include "backends/cuda/cuda_target.h"
#include "backends/cuda/open_gpu.h"
#include "ops/quantization.h"

namespace planish {
namespace {

constexpr std::array<int64_t, 5> kRowsOfEachPath{1, 7, 16, 41, 70};

Tensor small_integers(const Index& shape) {
  const Tensor x(DType::f32, shape);
  for (float& number : x.values<float>()) number = static_cast<float>(up_to(15) - 8);
  return x;
}

Constant codes_under_powers_of_two(int64_t rows, int64_t columns, const Encoding& encoding) {
  const Constant weight = random_weight(rows, columns, encoding);
  for (const Tensor& level : std::span(weight->parts()).subspan(1)) {
    const Tensor entries(DType::f32, level.shape());
    for (float& entry : entries.values<float>()) entry = static_cast<float>(1 << (up_to(2) - 1));
    convert_elements(entries.data(), DType::f32, level.data(), level.dtype(), level.size());
  }
  return weight;
}

// Nothing here needs rounding, so one code, scale or input out of its place shows.
TEST(CudaProducts, SmallIntegerCodesAreExactOnEveryPath) {
  std::vector<Encoding> encodings;
  for (const int bits : {2, 3, 4, 5, 6, 8}) encodings.push_back(Encoding::integer_weights(bits));
  for (const char* text : {"int1/f32:16", "uint2/u8:16/f16:256+u8:16", "uint3/f16:64", "uint4/f16:128-u8:128",
                           "int5/f16:32+f16:32", "uint6/f32:0", "int7/f32:48", "int8/f32:256", "iq4/i8:32"})
    encodings.push_back(Encoding::parse(text));
  for (const Encoding& encoding : encodings) {
    const Constant weight = codes_under_powers_of_two(75, 600, encoding);
    for (const int64_t asked : {0, 1, 7, 16, 41, 70}) {
      const int64_t rows = std::max<int64_t>(asked, 1);
      CudaOverCpu backend({.one_row_uses_tensor_cores = asked > 0});
      TestGraph g;
      g.output(g.input(small_integers({rows, 600})).apply(Linear{}, g.constant(weight)));
      EXPECT_EQ(values_of(run_once(g.graph.clone(), g.inputs, backend.cuda, test_threads())[0]),
                values_of(run_as_defined(g.graph, g.inputs)[0]))
          << encoding.text() << " with " << rows << " rows";
    }
  }
}

TEST_P(CudaConformance, LinearSiblingsOfAnyEncodingsAndSizes) {
  const std::array<std::array<Encoding, 2>, 4> kinds{{{Encoding::integer_weights(4), Encoding::integer_weights(4)},
                                                      {Encoding::integer_weights(4), Encoding::integer_weights(6)},
                                                      {Encoding::integer_weights(3), Encoding::floats(DType::bf16)},
                                                      {Encoding::floats(DType::f16), foreign_encodings()[5]}}};
  for (const auto& [usual, other] : kinds) {
    for (const int64_t rows : kRowsOfEachPath) {
      TestGraph g;
      const Term x = g.input(random_tensor({rows, 768})).apply(RmsNorm{}, g.vector(768)).apply(Rotate{256});
      for (const int64_t outputs : {70, 33, 5, 130, 1})
        g.output(x.apply(Linear{}, g.constant(random_weight(outputs, 768, outputs == 5 ? other : usual))));
      EXPECT_EQ(launches(g), 1);
      expect_defined_result(g);
    }
  }
}

TEST_P(CudaConformance, RowsWithinAndBeyondTheRegisters) {
  for (const auto& [rows, width] : {std::pair{2, 4096}, {2, 14336}, {1, 16640}, {300, 1280}, {260, 1100}}) {
    TestGraph g;
    const Term normed = g.input(random_tensor({rows, width})).apply(LayerNorm{}, g.vector(width), g.vector(width));
    g.output((width % 256 ? normed : normed.apply(Rotate{256}))
                 .apply(Linear{}, g.constant(random_weight(4, width, Encoding::integer_weights(4)))));
    EXPECT_EQ(launches(g), 1);
    expect_defined_result(g);
  }
}

TEST_P(CudaConformance, LinearInputsBeyondTheRangeOfF16) {
  for (const float size : {1e-30F, 1e-9F, 1e9F, 1e30F}) {
    for (const int64_t rows : {3, 70}) {
      TestGraph g;
      const Term x = g.input(random_tensor({rows, 40}, size));
      g.output(x.apply(Linear{}, g.constant(random_weight(9, 40, Encoding::integer_weights(4)))));
      g.output(x.apply(Linear{}, g.constant(random_weight(9, 40, Encoding::floats(DType::f16)))));
      expect_defined_result(g);
    }
  }
}

TEST_P(CudaConformance, LinearStaysInBf16WhereF16CannotHoldAWeight) {
  for (const float size : {1e-7F, 1e6F}) {
    for (const int64_t rows : kRowsOfEachPath) {
      TestGraph g;
      const Term x = g.input(random_tensor({rows, 200}));
      g.output(
          x.apply(Linear{}, g.constant(make_constant(converted(random_tensor({9, 200}, size), DType::bf16)), "far")));
      for (const Encoding& encoding : {Encoding::integer_weights(4), foreign_encodings()[1]})
        g.output(x.apply(Linear{}, g.constant(random_weight(40, 200, encoding))));
      if (cuda::open_gpu().facts().has_bf16()) {
        EXPECT_THAT(kernel_names(g), ElementsAre("Linear bf16 x bf16"));
        expect_defined_result(g);
      } else {
        EXPECT_THAT(error_of([&] { run(g); }), HasSubstr("'far' is beyond the range of f16"));
      }
    }
  }
}

TEST_P(CudaConformance, CodesWithOneScaleInARowGoToTheLibraryAsTheyAre) {
  for (const std::string codes : {"int8", "fp8"}) {
    for (const bool is_given : {false, true}) {
      TestGraph g;
      const Term x = g.input(random_tensor({70, 300}));
      const Encoding encoding = Encoding::parse(codes + "/f32:0");
      const Term rounded = x.apply(Encode{encoding}, is_given ? x.scalar(0.005) : Term{});
      g.output(rounded.apply(Linear{}, g.constant(random_weight(37, 300, encoding)), g.vector(37)));
      const bool is_exact = codes == "int8";
      const bool card_has_it = is_exact || cuda::open_gpu().facts().has_fp8();
      EXPECT_THAT(kernel_names(g), ElementsAre("Linear " + codes + " x " + (card_has_it ? codes : "f16")));
      expect_defined_result(g);
      if (is_exact) {
        EXPECT_LE(relative_gap(values_of(run(g)[0]), values_of(run_as_defined(g.graph, g.inputs)[0])), kFloatGap);
      }
    }
  }
}

// The reference kernels would take too long, so the CPU stands in for them.
TEST(CudaProducts, ManyRowsAndOutputsGoInSlabs) {
  for (const auto& [rows, outputs] : {std::pair{2100, 40}, {65, 16450}}) {
    for (const Encoding& encoding : {Encoding{}, Encoding::integer_weights(4)}) {
      TestGraph g;
      const Term x = g.input(random_tensor({rows, 32}));
      const auto linear = [&, outputs = outputs] {
        return x.apply(Linear{}, g.constant(random_weight(outputs, 32, encoding)), g.vector(outputs));
      };
      const Term gate = linear().apply(Activation{"silu"});
      g.output(gate * linear() + g.input(random_tensor({rows, outputs})));
      CudaOverCpu backend;
      EXPECT_LE(relative_gap(values_of(run_once(g.graph.clone(), g.inputs, backend.cuda, test_threads())[0]),
                             values_of(run_once(g.graph.clone(), g.inputs, backend.cpu, test_threads())[0])),
                encoding.is_plain() ? kFloatGap : 2 * 0x1p-11F);  // only the two factors' inputs are rounded
    }
  }
}

TEST_P(CudaConformance, AttentionWithHeadsOfEverySize) {
  for (const int64_t size : {64, 80, 128, 200, 256}) {
    for (const DType state : {DType::f16, DType::i8}) {
      for (const int64_t length : {3, 75}) {
        TestGraph g;
        const Term q = g.input(random_tensor({2, length, 2 * size}));
        const AttentionSpec spec{
            2, 1, 1 / std::sqrt(static_cast<float>(size)), size == 80 ? 40 : 0, state, size == 256 ? 2.0F : 0};
        const Term bias = size == 128 ? g.input(random_tensor({2, 9})) : Term{};
        const Term k = g.input(random_tensor({2, length, size}));
        g.output(q.with(g.graph.add(Attention{spec},
                                    {q.value, k.value, g.input(random_tensor({2, length, size})).value, bias.value})));
        EXPECT_EQ(launches(g), 1);
        expect_defined_result(g);
      }
    }
  }
}

TEST_P(CudaConformance, ANanStaysInItsSequence) {
  const Tensor values = random_tensor({2, 40, 16});
  values.values<float>()[5] = NAN;
  TestGraph g;
  const Term x = g.input(random_tensor({2, 40, 16}));
  g.output(x.apply(Attention{{1, 1, 1, 0, DType::f16}}, x, g.input(values)));
  const std::vector<float> result = values_of(run(g)[0]);
  EXPECT_TRUE(std::isnan(result[5]));
  EXPECT_THAT(std::vector(result.begin() + 40 * 16, result.end()), testing::Each(testing::Not(testing::IsNan())));
}

TEST_P(CudaConformance, HistogramsCountEveryNumber) {
  const Tensor x = random_tensor({3, 11'000});
  std::ranges::copy(std::array{NAN, INFINITY, -INFINITY, -2.0F, 2.5F}, x.values<float>().begin());
  for (const int64_t bins : {1, 100, 5000}) {
    TestGraph g;
    const Term in = g.input(x);
    g.output(in.apply(Histogram{bins}, in.scalar(-2), in.scalar(2.5)));
    g.output(in.apply(Histogram{bins}, in.scalar(1), in.scalar(1)));
    expect_each_element(g);
    const std::vector<int64_t> counts = load<int64_t>(TensorView(run(g)[0]));
    EXPECT_EQ(std::reduce(counts.begin(), counts.end()), x.size() - 1);
  }
}

}  // namespace
}  // namespace planish
