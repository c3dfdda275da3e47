// The conformance of the layers that transformers and convolutional networks are made of.

#include "backends/conformance/conformance.h"
#include "ops/convolution.h"
#include "ops/experts.h"
#include "ops/quantization.h"
#include "ops/selection.h"

namespace planish {
namespace {

std::vector<Encoding> weight_encodings() {
  std::vector<Encoding> all{{}, Encoding::floats(DType::f16), Encoding::floats(DType::bf16)};
  for (const int bits : {2, 3, 4, 5, 6, 7, 8}) all.push_back(Encoding::integer_weights(bits));
  all.push_back(Encoding::byte_weights());
  std::ranges::copy(foreign_encodings(), std::back_inserter(all));
  return all;
}

TEST_P(Conformance, LinearAtEveryEdgeOfItsTiles) {
  constexpr int64_t kShapes[][3] = {{1, 1, 1},     {1, 31, 17},  {1, 1030, 33}, {2, 32, 16},
                                    {3, 33, 15},   {4, 257, 48}, {5, 96, 70},   {7, 288, 32},
                                    {13, 545, 20}, {9, 64, 31},  {270, 40, 18}, {23, 290, 35}};
  for (const Encoding& encoding : weight_encodings()) {
    for (const auto& [rows, depth, outputs] : kShapes) {
      for (const Encoding& activations :
           {Encoding{}, Encoding::int8_activations(), Encoding::int8_activations_by_group()}) {
        const bool int8 = !activations.is_plain();
        if (is_cpu() && int8 && !cpu::PackedWeight::takes_int8(encoding)) continue;
        if (is_cpu() && activations == Encoding::int8_activations_by_group() && encoding.is_own()) continue;
        TestGraph g;
        const Term x = g.input(random_tensor({rows, depth}));
        const Term weight = g.constant(random_weight(outputs, depth, encoding));
        // A gap is a share of the largest result. A bias may cancel a lone one, but not its product's rounding.
        const Term bias = outputs > 1 || !GetParam().rounding_of ? g.vector(outputs) : Term{};
        g.output((int8 ? x.apply(Encode{activations}) : x).apply(Linear{}, weight, bias));
        EXPECT_EQ(launches(g), 1);
        expect_defined_result(g);
      }
    }
  }
}

TEST_P(Conformance, IntegerProductsAreExactAtTheExtremes) {
  for (const int bits : {2, 3, 4, 5, 6, 7, 8}) {
    for (const int64_t rows : {1, 2, 8, 19}) {
      // Outputs take the lowest or the highest code with the lowest or the highest scale; rows are all 127 or -127.
      const auto weight =
          std::make_shared<EncodedTensor>(EncodedTensor::blank({4, 256}, Encoding::integer_weights(bits)));
      std::ranges::fill(weight->codes().values<uint32_t>().last(2 * 8 * bits), ~0U);
      for (int i = 0; i < 32; ++i) weight->scales(0).values<int8_t>()[i] = i / 8 % 2 ? 127 : -128;
      std::ranges::fill(weight->scales(1).values<BFloat16>(), BFloat16(1.0F));
      const Tensor x(DType::f32, {rows, 256});
      for (int64_t i = 0; i < x.size(); ++i) x.values<float>()[i] = i / 256 % 2 ? 127 : -127;
      TestGraph g;
      g.output(g.input(x).apply(Encode{Encoding::int8_activations()}).apply(Linear{}, g.constant(weight)));
      expect_defined_result(g, 0);
    }
  }
}

TEST_P(Conformance, ForeignCodesAreExactAtTheExtremes) {
  for (int bits = 1; bits <= 8; ++bits) {
    for (const int64_t span : {16, 32, 256}) {
      for (const int64_t rows : {1, 7}) {
        const Encoding encoding{Encoding::Codes::integer, bits, {{DType::f32, span}}};
        const auto weight = std::make_shared<EncodedTensor>(EncodedTensor::blank({2, 256}, encoding));
        std::ranges::fill(weight->codes().values<uint32_t>().last(8 * bits), ~0U);
        std::ranges::fill(weight->scales(0).values<float>(), 1.0F);
        const Tensor x(DType::f32, {rows, 256});
        for (int64_t i = 0; i < x.size(); ++i) x.values<float>()[i] = i / 256 % 2 ? -127 : 127;
        TestGraph g;
        g.output(g.input(x).apply(Encode{Encoding::int8_activations()}).apply(Linear{}, g.constant(weight)));
        expect_defined_result(g, 0);
      }
    }
  }
}

TEST_P(Conformance, BytesInPairsNeverSaturate) {
  for (const auto& [rows, depth] : {std::pair{1, 31}, {5, 256}, {27, 601}}) {
    const Tensor x = random_tensor({rows, depth});
    std::fill_n(x.values<float>().begin(), depth, 1.0F);  // the highest code throughout
    TestGraph g;
    const Term in = g.input(x).apply(Encode{Encoding::int8_activations()});
    g.output(in.apply(Linear{}, g.constant(random_bytes_in_pairs(45, depth)), g.vector(45)));
    expect_defined_result(g);
    // A sibling in another encoding decides the form of the activations for both.
    g.output(in.apply(Linear{}, g.constant(random_weight(7, depth, foreign_encodings()[1]))));
    EXPECT_EQ(launches(g), 1);
    expect_defined_result(g);
  }
}

// These are too large for the reference kernels, so the rows are held to the same rows taken one at a time.
TEST_P(Conformance, ManyLongRowsGoInStretches) {
  constexpr int64_t kRows = 250;
  constexpr int64_t kDepth = 1100;
  if (GetParam().name.starts_with("emulated")) GTEST_SKIP() << "too slow";
  for (const Encoding& encoding : {Encoding{}, Encoding::floats(DType::bf16), Encoding::integer_weights(4)}) {
    const Constant weight = random_weight(1600, kDepth, encoding);
    const auto product = [&](const Tensor& x) {
      TestGraph g;
      const Term in = g.input(x);
      g.output((encoding.is_packed() ? in.apply(Encode{Encoding::int8_activations()}) : in)
                   .apply(Linear{}, g.constant(weight)));
      return values_of(run(g)[0]);
    };
    const Tensor x = random_tensor({kRows, kDepth});
    const std::vector<float> all = product(x);
    for (const int64_t row : {int64_t{0}, kRows - 1}) {
      const std::span alone = x.values<float>().subspan(row * kDepth, kDepth);
      EXPECT_LE(relative_gap(std::span(all).subspan(row * 1600, 1600),
                             product(floats({1, kDepth}, {alone.begin(), alone.end()}))),
                kFloatGap);
    }
  }
}

TEST_P(Conformance, Int8KeepsZerosAndNeverHidesANan) {
  const Tensor x = random_tensor({4, 64});
  std::fill_n(x.values<float>().begin(), 64, 1e-38F);
  x.values<float>()[70] = NAN;
  x.values<float>()[130] = INFINITY;
  TestGraph g;
  const Term weight = g.constant(random_weight(1, 64, Encoding::integer_weights(4)));
  g.output(g.input(x).apply(Encode{Encoding::int8_activations()}).apply(Linear{}, weight));
  EXPECT_THAT(values_of(run(g)[0]), ElementsAre(0, testing::IsNan(), testing::IsNan(), testing::Not(testing::IsNan())));
}

TEST_P(Conformance, EveryFp8CodeIsExactAndANanShows) {
  const auto weight = std::make_shared<EncodedTensor>(EncodedTensor::blank({256, 4}, Encoding::parse("fp8/f32:0")));
  std::ranges::fill(weight->scales(0).values<float>(), 1.0F);
  for (int code = 0; code < 256; ++code) {
    std::array<uint8_t, 4> row{};
    row[code % 4] = code;
    weight->write_codes(code, row.data());
  }
  for (const int64_t rows : {1, 3}) {
    TestGraph g;
    g.output(g.input(floats({rows, 4}, std::vector<float>(4 * rows, 1))).apply(Linear{}, g.constant(weight)));
    expect_each_element(g);
  }
}

TEST_P(Conformance, ActivationsRoundToNaturalAndFp8Codes) {
  const Tensor x = random_tensor({5, 1000}, 3);
  for (int i = 0; i < 1000; ++i) {
    x.values<float>()[i] = std::ldexp(static_cast<float>(i % 33 - 16), i / 33 - 20);  // with ties, and beyond the ends
    x.values<float>()[1000 + i] = 0;
  }
  x.values<float>()[2003] = NAN;
  for (const char* text : {"fp8/f32:0", "fp8/f32:128", "uint8/f32:0", "uint4/f32:48", "uint8/f32:0-f32:0"}) {
    const Encode encode{Encoding::parse(text)};
    TestGraph g;
    const Term in = g.input(x);
    g.output(in.apply(encode));
    if (encode.encoding.scales[0].group == 0 && encode.encoding.zero_points.empty())
      g.output(in.apply(encode, in.scalar(0.25), encode.encoding.code_name() == "fp8" ? Term{} : in.scalar(100)));
    EXPECT_THAT(kernel_names(g), testing::Each("Encode"));
    expect_each_element(g);
  }
}

TEST_P(Conformance, Int8ActivationsMayMeetAnyWeights) {
  TestGraph g;
  const Term x = g.input(random_tensor({3, 64})).apply(Encode{Encoding::int8_activations()});
  g.output(x.apply(Linear{}, g.constant(random_weight(20, 64, foreign_encodings()[0]))));
  expect_defined_result(g);
}

TEST_P(Conformance, AGatedBlockIsTwoLaunches) {
  for (const Encoding& encoding : weight_encodings()) {
    for (const int64_t rows : {1, 11}) {
      TestGraph g;
      const Term x = g.input(random_tensor({rows, 48}));
      const Term normed =
          rows == 1 ? x.apply(RmsNorm{}, g.vector(48)) : x.apply(LayerNorm{}, g.vector(48), g.vector(48));
      const Term in = (g.vector(48) * normed).apply(Rotate{16});
      const Term up = in.apply(Linear{}, g.constant(random_weight(75, 48, encoding)), g.vector(75));
      const Term gate = in.apply(Linear{}, g.constant(random_weight(75, 48)));
      g.output((up * gate.apply(Activation{"silu"})).apply(Linear{}, g.constant(random_weight(48, 75, encoding))) + x);
      expect_cpu_kernels(g, testing::SizeIs(2));
      expect_defined_result(g);
    }
  }
}

TEST_P(Conformance, FusionKeepsTheOrderOfAnySteps) {
  for (int round = 0; round < 200; ++round) {
    TestGraph g;
    std::vector<Term> made{g.input(random_tensor({3, 16}))};
    for (int step = 0; step < 9; ++step) {
      const Term x = made[made.size() - 1 - (made.size() > 1 && test_random()() % 4 == 0)];
      const Term other = made[test_random()() % made.size()];
      switch (test_random()() % 9) {
        case 0:
          made.push_back(x.apply(RmsNorm{}, g.vector(16)));
          break;
        case 1:
          made.push_back(x * g.vector(16));
          break;
        case 2:
          made.push_back(x.apply(Rotate{8}));
          break;
        case 3:
          made.push_back(x.apply(Activation{"silu"}));
          break;
        case 4:
          made.push_back(x + other);
          break;
        case 5:
          made.push_back(x * other);
          break;
        default:
          made.push_back(x.apply(Linear{}, g.constant(random_weight(16, 16))));
      }
    }
    g.output(made.back());
    g.output(made[test_random()() % made.size()]);
    expect_defined_result(g);
  }
}

TEST_P(Conformance, RowOperators) {
  for (const int64_t width : {1, 7, 8, 33, 1024}) {
    TestGraph g;
    const Term x = g.input(random_tensor({2, 5, width}, 4));
    g.output(x.apply(RmsNorm{}, g.vector(width)));
    g.output(x.apply(LayerNorm{}, g.vector(width), g.vector(width)));
    g.output(x * g.input(random_tensor({5, width})) + g.vector(width));
    for (const char* function : {"relu", "silu", "gelu", "gelu_tanh"}) g.output(x.apply(Activation{function}));
    for (int64_t block = Rotate::kMinBlock; width % block == 0; block *= 2) g.output(x.apply(Rotate{block}));
    launches(g);
    expect_defined_result(g);
  }
}

TEST_P(Conformance, GramsAddUpInPlace) {
  for (const int64_t width : {1, 33, 200}) {
    TestGraph g;
    const Term total = g.input(Tensor(DType::f32, {width, width}));
    g.output(total.apply(AddGram{}, g.input(random_tensor({2, 35, width}))));
    Executor executor(compile(g.graph.clone(), backend()), test_threads());
    const Tensor kept = executor.zeros_for(0, {width, width});
    for (int round = 0; round < 3; ++round) {
      g.inputs[1] = random_tensor({2, 35, width});
      EXPECT_EQ(*executor.run(std::array{TensorView(kept), TensorView(g.inputs[1])})[0].as<int64_t>(), 70);
      run_as_defined(g.graph, g.inputs);
    }
    const Tensor sum(DType::f32, {width, width});
    executor.copy(sum.data(), kept.data(), sum.bytes());
    EXPECT_LE(relative_gap(values_of(sum), values_of(g.inputs[0])), kFloatGap);
  }
}

TEST_P(Conformance, ActivationsFarFromZero) {
  for (const float value : {-1e30F, -1e9F, -200.0F, -88.0F, 88.0F, 200.0F, 1e9F}) {
    TestGraph g;
    const Term x = g.input(floats({2}, {value, 1}));
    for (const char* function : {"silu", "gelu", "gelu_tanh"}) g.output(x.apply(Activation{function}));
    expect_defined_result(g);
  }
}

TEST_P(Conformance, ActivationsHideNothingThatIsNotFinite) {
  TestGraph g;
  const Term x = g.input(floats({3}, {-INFINITY, INFINITY, NAN}));
  for (const char* function : {"relu", "silu", "gelu", "gelu_tanh"}) g.output(x.apply(Activation{function}));
  expect_each_element(g);
}

TEST_P(Conformance, BroadcastOperators) {
  const std::vector<Index> shapes{{}, {5}, {3, 1}, {2, 1, 5}, {2, 3, 1}, {1, 1, 1}, {2, 3, 5}};
  for (const Index& left : shapes) {
    for (const Index& right : shapes) {
      TestGraph g;
      const Term a = g.input(random_tensor(left));
      const Term b = g.input(random_tensor(right));
      for (const char* function : {"Add", "Sub", "Mul", "Div"}) g.output(a.call(function, b));
      launches(g);
      expect_defined_result(g);
    }
  }
  for (const int64_t size : {1, 16, 35}) {
    TestGraph g;
    g.output(g.input(random_tensor({2, 1, 13, size}))
                 .apply(MatMul{}, g.input(random_tensor({3, size, size})))
                 .apply(Softmax{}));
    launches(g);
    expect_defined_result(g);
  }
}

TEST_P(Conformance, WindowsOfAnyShape) {
  for (int round = 0; round < 60; ++round) {
    const int64_t groups = up_to(3);
    Index input{up_to(2), groups * up_to(3)};
    Index filter{groups * up_to(14), input[1] / groups};
    WindowSpec window{.ceil_mode = round % 2};
    for (int64_t axis = up_to(2); axis > 0; --axis) {
      input.push_back(6 + up_to(20));
      filter.push_back(window.kernel.emplace_back(1 + up_to(2)));
      window.strides.push_back(up_to(3));
      window.dilations.push_back(up_to(2));
      window.pads.insert(window.pads.end(), {up_to(2) - 1, up_to(2) - 1});
    }
    TestGraph g;
    const Term x = g.input(random_tensor(input));
    const Term weight = g.input(random_tensor(filter));
    const Term y = x.apply(Conv{window, groups}, weight, g.vector(filter[0]));
    g.output(y);
    g.output(y.apply(ConvTranspose{window, groups, Index(window.kernel.size(), 2)}, weight, g.vector(input[1])));
    std::ranges::fill(window.dilations, 1);
    for (const char* function : {"max", "mean", "padded_mean"}) g.output(x.apply(Pool{window, function}));
    launches(g);
    expect_defined_result(g);
  }
}

TEST_P(Conformance, DepthwiseConvolutions) {
  for (int round = 0; round < 60; ++round) {
    const int64_t channels = up_to(5);
    Index input{up_to(2), channels};
    Index filter{channels * up_to(3), 1};
    WindowSpec window{.auto_pad = round % 5 ? "NOTSET" : "SAME_LOWER"};
    for (int64_t axis = up_to(2); axis > 0; --axis) {
      input.push_back(8 + up_to(30));
      filter.push_back(window.kernel.emplace_back(up_to(5)));
      window.strides.push_back(up_to(4));
      window.dilations.push_back(up_to(2));
      window.pads.insert(window.pads.end(), {up_to(7) - 1, up_to(7) - 1});
    }
    TestGraph g;
    g.output(g.input(random_tensor(input))
                 .apply(Conv{window, channels}, g.input(random_tensor(filter)), g.vector(filter[0])));
    expect_cpu_kernels(g, ElementsAre("Conv depthwise"));
    expect_defined_result(g);
  }
}

TEST_P(Conformance, TableRows) {
  for (const Encoding& encoding : weight_encodings()) {
    TestGraph g;
    g.output(g.constant(random_weight(kTinyVocabulary, 77, encoding)).apply(Gather{}, g.input(random_ids(2, 30))));
    EXPECT_EQ(launches(g), 1);
    expect_defined_result(g, 0);
  }
}

TEST_P(Conformance, RopeAndAttention) {
  constexpr int64_t kCases[][5] = {{1, 1, 1, 2, 0},   {17, 4, 2, 16, 0},  {65, 3, 1, 22, 5},
                                   {300, 2, 2, 8, 0}, {290, 1, 1, 6, 70}, {9, 28, 1, 40, 0}};
  for (const auto& [length, heads, kv_heads, size, window] : kCases) {
    for (const DType state : {DType::f32, DType::f16, DType::i8}) {
      TestGraph g;
      const Term q = g.input(random_tensor({2, length, heads * size}));
      const Term k = g.input(random_tensor({2, length, kv_heads * size}));
      const Term v = g.input(random_tensor({2, length, kv_heads * size}));
      const Term table = q.apply(Positions{}).apply(RopeTable{1.5}, g.vector(size / 2));
      g.output(q.apply(Rope{}, table).apply(Attention{{heads, kv_heads, 0.4F, window, state}}, k, v));
      expect_cpu_kernels(g, testing::SizeIs(4));
      expect_defined_result(g);
    }
  }
}

TEST_P(Conformance, CappedAndBiasedAttentionWithPartialRope) {
  for (const int64_t length : {1, 40, 290}) {
    TestGraph g;
    const Term q = g.input(random_tensor({2, length, 4 * 20}));
    const Term k = g.input(random_tensor({2, length, 2 * 20}));
    const Term turned = q.apply(Rope{20}, q.apply(Positions{}).apply(RopeTable{}, g.vector(6)));
    const Values operands{turned.value, k.value, k.value, g.input(random_tensor({4, 19})).value};
    g.output(q.with(q.graph->add(Attention{{4, 2, 0.4F, 0, DType::f32, 1.5F}}, operands)));
    expect_defined_result(g);
  }
}

TEST_P(Conformance, RoutingToExperts) {
  for (const int64_t length : {1, 300}) {
    TestGraph g;
    const Term x = g.input(random_tensor({2, length, 70}));
    const Values best =
        x.graph->add_node(TopK{}, {g.input(random_tensor({2, length, 9})).value, x.integers({3}).value});
    Values operands{best[1], best[0]};
    for (Value* rows : x.graph->add_node(Dispatch{9}, {x.value, best[1]}))
      operands.push_back((x.with(rows) * static_cast<double>(operands.size())).value);
    g.output(x.with(x.graph->add(Combine{}, operands)));
    expect_defined_result(g);
  }
}

}  // namespace
}  // namespace planish
