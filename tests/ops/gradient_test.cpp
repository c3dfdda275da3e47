#include "ops/gradient.h"

#include "backends/cpu/cpu_backend.h"
#include "compiler/compile.h"
#include "ops/adam.h"
#include "ops/convolution.h"
#include "ops/experts.h"
#include "ops/quantization.h"
#include "ops/scattering.h"
#include "ops/selection.h"
#include "support/graphs.h"

namespace planish {
namespace {

using Formula = std::function<Term(const Terms&)>;

/// An input, whose axes are symbols where `symbols` has a letter, and unknown where it has '?'.
struct Operand {
  Tensor tensor;
  std::string symbols;

  Operand(Tensor from, std::string names = "") : tensor(std::move(from)), symbols(std::move(names)) {}
  TensorType type() const {
    Shape shape(tensor.shape().begin(), tensor.shape().end());
    for (size_t axis = 0; axis < symbols.size(); ++axis)
      if (symbols[axis] != '.') shape[axis] = symbols[axis] == '?' ? Dim::unknown() : Dim::symbol({symbols[axis]});
    return {tensor.dtype(), shape};
  }
};

Operand normal(const Index& shape, const std::string& symbols = "") { return {random_tensor(shape), symbols}; }

// Evenly spaced, so that no step of a finite difference crosses a kink or changes an order.
Operand spaced(const Index& shape, float low, float high, const std::string& symbols = "") {
  const Tensor tensor(DType::f32, shape);
  const std::span<float> numbers = tensor.values<float>();
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = std::lerp(low, high, (static_cast<float>(i) + 0.5F) / static_cast<float>(numbers.size()));
  std::ranges::shuffle(numbers, test_random());
  return {tensor, symbols};
}

Graph graph_of(const std::vector<Operand>& operands, const Formula& formula) {
  Graph graph;
  Terms terms;
  for (const Operand& operand : operands) terms.push_back({&graph, graph.add_input("x", operand.type())});
  graph.add_output("y", formula(terms).value);
  return graph;
}

// Takes a flat seed after the inputs, and gives the gradient of each input that holds floats.
Graph backward_of(const Graph& forward) {
  Graph graph = forward.clone();
  Values sources;
  for (Value* input : graph.inputs())
    if (is_float(input->type.dtype)) sources.push_back(input);
  const Seed seed{graph.outputs()[0].value, graph.add_input("seed", {DType::f32, {Dim::symbol("seeds")}})};
  std::vector<Output> outputs;
  for (Value* gradient : add_gradients(graph, {&seed, 1}, sources)) outputs.push_back({"gradient", gradient});
  verify(graph);
  return graph.slice({}, outputs);
}

std::vector<Tensor> gradients_on(Backend& backend, const Graph& forward, std::vector<Tensor> inputs,
                                 const Tensor& seed) {
  inputs.push_back(seed);
  return run_once(backward_of(forward), inputs, backend, test_threads());
}

std::vector<Tensor> gradients_of(const std::vector<Operand>& operands, const Formula& formula, const Tensor& seed) {
  std::vector<Tensor> inputs(operands.size());
  std::ranges::transform(operands, inputs.begin(), &Operand::tensor);
  ReferenceBackend reference;
  return gradients_on(reference, graph_of(operands, formula), inputs, seed);
}

// The reference rounds each result to f32, which costs 2^-24 of it. A difference over 2^-7 magnifies that to 2^-17 of
// the loss's terms, and a chain of operators has room for 8 times as much. The difference itself is off by a sixth of
// the step squared, 2^-18.6, times the third derivative, which may be 400 times the largest first.
constexpr float kStep = 1.0F / 256;
constexpr double kShareOfTerms = 1.0 / (1 << 14);
constexpr double kShareOfSlopes = 1e-3;
constexpr int64_t kMostProbes = 24;

void expect_true_gradients(const std::vector<Operand>& operands, const Formula& formula) {
  const Graph forward = graph_of(operands, formula);
  std::vector<Tensor> inputs(operands.size());
  std::ranges::transform(operands, inputs.begin(), &Operand::tensor);
  ReferenceBackend reference;
  CpuBackend cpu(test_threads());
  Executor executor(compile(forward.clone(), reference), test_threads());
  const Tensor result = executor.run_and_keep(views_of(inputs))[0];
  const Tensor seed = random_tensor({result.size()});
  const auto loss = [&] {
    const std::span<float> weights = seed.values<float>();
    const float* y = executor.run(views_of(inputs))[0].as<float>();
    return std::inner_product(weights.begin(), weights.end(), y, 0.0, std::plus{}, std::multiplies<double>{});
  };
  double terms = 0;
  for (const float y : result.values<float>()) terms += y * y;

  const std::array found{gradients_on(reference, forward, inputs, seed), gradients_on(cpu, forward, inputs, seed)};
  for (size_t source = 0; const Tensor& input : inputs) {
    if (!is_float(input.dtype())) continue;
    std::map<int64_t, double> slopes;
    double steepest = 0;
    for (int64_t probe = 0; probe < std::min(input.size(), kMostProbes); ++probe) {
      const int64_t at = input.size() > kMostProbes ? static_cast<int64_t>(test_random()() % input.size()) : probe;
      float& x = input.values<float>()[at];
      const float middle = std::exchange(x, x + kStep);
      const double above = loss();
      const double width = x - double{middle - kStep};
      x = middle - kStep;
      slopes[at] = (above - loss()) / width;
      x = middle;
      steepest = std::max(steepest, std::abs(slopes[at]));
    }
    for (const std::vector<Tensor>& gradients : found) {
      ASSERT_EQ(gradients[source].shape(), input.shape());
      for (const auto& [at, slope] : slopes)
        ASSERT_NEAR(gradients[source].values<float>()[at], slope,
                    kShareOfTerms * std::sqrt(terms) + kShareOfSlopes * steepest)
            << "element " << at << " of operand " << source << " in\n"
            << text_of(forward);
    }
    ++source;
  }
}

Formula applying(const Op& op) {
  return [op](const Terms& in) {
    Values operands;
    for (const Term& term : in) operands.push_back(term.value);
    return in[0].with(in[0].graph->add(op, operands));
  };
}

Operand whole_numbers(const Index& shape, const Index& numbers, const std::string& symbols = "") {
  return {make_tensor(DType::i64, shape, numbers), symbols};
}

TEST(Gradient, OfFunctionsOfOneElement) {
  for (const char* name :
       {"Abs",   "Acos",  "Asin", "Asinh", "Atan",    "Atanh", "Ceil", "Cos",  "Cosh",     "Erf", "Exp", "Expm1",
        "Floor", "Log1p", "Neg",  "Relu",  "Sigmoid", "Sign",  "Sin",  "Sinh", "Softplus", "Tan", "Tanh"})
    expect_true_gradients({spaced({2, 4}, -0.8F, 0.8F, "n")}, applying(Elementwise(name)));
  for (const char* name : {"Acosh", "Log", "Sqrt"})
    expect_true_gradients({spaced({2, 4}, 1.2F, 4, "n")}, applying(Elementwise(name)));
  for (const char* name : {"relu", "silu", "gelu", "gelu_tanh"})
    expect_true_gradients({spaced({2, 8}, -3, 3, "n")}, applying(Activation{name}));
}

TEST(Gradient, OfFunctionsOfTwoElementsThatBroadcast) {
  for (const char* name : {"Add", "Sub", "Mul", "Div", "Mod", "Fmod", "Pow", "LogAddExp", "Max", "Min"}) {
    const Operand a = spaced({2, 1, 2}, 0.5F, 4.5F, "n");
    expect_true_gradients({a, {floats({3, 1}, {0.7F, 1.7F, 2.6F}), "m"}}, applying(Elementwise(name)));
    expect_true_gradients({a, {floats({}, {1.7F})}}, applying(Elementwise(name)));
  }
  expect_true_gradients({normal({2, 3}, "n"), normal({3})}, [](const Terms& in) {
    return in[0].constant(make_tensor<uint8_t>(DType::boolean, {3}, {1, 0, 1})).choose(in[0], in[1]);
  });
}

TEST(Gradient, OfAxesThatOnlyARunShowsToBroadcast) {
  for (const int64_t rows : {1, 3})
    expect_true_gradients({normal({3, 2}, "?"), normal({rows, 2}, "?")}, applying(Mul{}));
}

TEST(Gradient, OfReductions) {
  for (const char* function : {"Add", "Mean", "Max", "Min", "LogAddExp"})
    for (const int64_t keeps : {0, 1})
      for (const Index& axes : {Index{-1}, {0, 1}, {}})
        expect_true_gradients({spaced({2, 3, 4}, -2, 2, "n?")}, [&](const Terms& in) {
          return in[0].apply(Reduce{function, keeps}, in[0].integers(axes));
        });
  for (const int64_t axis : {-1, 1}) expect_true_gradients({normal({2, 3, 4}, "nm")}, applying(Softmax{axis}));
  for (const int64_t way : {0, 1, 2, 3})
    expect_true_gradients({normal({2, 4}, "nm"), whole_numbers({}, {1})},
                          applying(Accumulate{"Add", way / 2, way % 2}));
}

TEST(Gradient, OfProducts) {
  expect_true_gradients({normal({2, 1, 3, 4}, "n.m"), normal({3, 4, 2})}, applying(MatMul{}));
  expect_true_gradients({normal({2, 3, 4}, "n?"), normal({4, 5})}, applying(MatMul{}));
  expect_true_gradients({normal({2, 3, 4}, "nm"), normal({5, 4}), normal({5})}, applying(Linear{}));
  expect_true_gradients({normal({4}), normal({5, 4})}, applying(Linear{}));
}

TEST(Gradient, OfProductsWithWeightsOfAnyEncoding) {
  std::vector<Encoding> encodings = foreign_encodings();
  encodings.insert(encodings.end(), {{}, Encoding::floats(DType::bf16), Encoding::integer_weights(4)});
  for (const Encoding& encoding : encodings) {
    SCOPED_TRACE(encoding.text());
    const Constant weight = random_weight(5, 40, encoding);
    expect_true_gradients({normal({3, 40}, "n")}, [&](const Terms& in) {
      return in[0].apply(Linear{}, in[0].with(in[0].graph->add_constant("w", weight)));
    });
  }
}

TEST(Gradient, DecodesALargeWeightInParts) {
  constexpr int64_t kRows = 4200, kColumns = 512;
  const Constant weight = random_weight(kRows, kColumns, Encoding::integer_weights(4));
  const Graph forward = graph_of({normal({1, kColumns})}, [&](const Terms& in) {
    return in[0].apply(Linear{}, in[0].with(in[0].graph->add_constant("w", weight)));
  });
  const Graph backward = backward_of(forward);
  for (const Node& node : backward.nodes()) EXPECT_LT(product(node.outputs[0]->shape()).known(), kRows * kColumns);

  const Tensor seed = random_tensor({kRows});
  std::vector<float> expected(kColumns), row(kColumns);
  for (int64_t index = 0; const float share : seed.values<float>()) {
    weight->decode_row(index++, row.data());
    for (int64_t column = 0; column < kColumns; ++column) expected[column] += share * row[column];
  }
  CpuBackend cpu(test_threads());
  // Both sums round 4200 times, to 2^-24 each, at random.
  EXPECT_LT(relative_gap(values_of(gradients_on(cpu, forward, {random_tensor({1, kColumns})}, seed)[0]), expected),
            1e-5);
}

TEST(Gradient, OfMovements) {
  const std::vector<Formula> movements{
      applying(Transpose{{2, 0, 1}}),
      [](const Terms& in) { return in[0].reshape_to({-1, 2}).unsqueeze({1}).squeeze({1}); },
      [](const Terms& in) { return in[0].unsqueeze({1}).expand(in[0].integers({2, 1, 3, 1, 1})); },
      [](const Terms& in) { return in[0].columns(1, -1); },
      [](const Terms& in) { return in[0].slice(1, 1, 3).slice(2, 0, 4, 2).reversed(0); },
      [](const Terms& in) { return concat({in[0], in[0] * in[0], in[0].slice(1, 0, 1)}, 1); },
      [](const Terms& in) { return concat({in[0].columns(0, 1), in[0]}, -1); },
      [](const Terms& in) { return in[0].take(1, in[0].integers({2, -1, 0})); },
      [](const Terms& in) { return in[0].take(-1, in[0].integer(1)); },
      [](const Terms& in) { return in[0].apply(TopK{}, in[0].integers({2})); },
      [](const Terms& in) { return in[0].cast(DType::f64).call("Sin").cast(DType::f32); },
  };
  for (const char* symbols : {"", "nm", "??"}) {
    const Operand x = spaced({2, 3, 4}, -2, 2, symbols);
    for (const Formula& movement : movements) expect_true_gradients({x}, movement);
    expect_true_gradients({x, whole_numbers({1, 2, 3}, {0, 0, 3, -1, 2, 2})}, applying(GatherElements{2}));
    expect_true_gradients({x, whole_numbers({3, 2}, {0, 2, 1, 1, 0, 2})}, applying(GatherND{}));
    for (const char* mode : {"constant", "edge", "reflect", "wrap"})
      expect_true_gradients({x, normal({})}, [&](const Terms& in) {
        return in[0].apply(Pad{mode}, in[0].integers({0, 1, -1, 1, 0, 2}), in[1]);
      });
  }
}

TEST(Gradient, OfNormsAndRotations) {
  expect_true_gradients({normal({2, 3, 8}, "nm"), normal({8})}, applying(RmsNorm{}));
  expect_true_gradients({normal({3, 8}, "?"), normal({8}), normal({8})}, applying(LayerNorm{}));
  expect_true_gradients({normal({2, 16}, "n")}, applying(Rotate{8}));
  for (const int64_t head_size : {0, 6})
    expect_true_gradients({normal({2, 3, 12}, "nm"), normal({2, 3, 4}, "nm")}, applying(Rope{head_size}));
}

TEST(Gradient, OfAttention) {
  for (const AttentionSpec& spec :
       {AttentionSpec{4, 4, 0.5F}, {4, 2, 0.5F, 2}, {.heads = 4, .kv_heads = 1, .scale = 0.5F, .score_cap = 2}}) {
    const Index kv{2, 5, 4 * spec.kv_heads};
    std::vector<Operand> operands{normal({2, 5, 16}, "nm"), normal(kv, "nm"), normal(kv, "nm")};
    expect_true_gradients(operands, applying(Attention{spec}));
    operands.push_back(normal({4, 3}));
    expect_true_gradients(operands, applying(Attention{spec}));
  }
}

TEST(Gradient, OfAMixtureInWhichOneExpertIsIdle) {
  Operand scores = spaced({2, 3, 4}, -2, 2, "nm");
  for (int64_t row = 0; row < 6; ++row) scores.tensor.values<float>()[4 * row + 1] = -3;
  expect_true_gradients({normal({2, 3, 4}, "nm"), scores, normal({3, 4}), normal({3})}, [](const Terms& in) {
    Graph& graph = *in[0].graph;
    const Values best = graph.add_node(TopK{}, {in[1].apply(Softmax{}).value, in[1].integers({2}).value});
    Values operands{best[1], best[0]};
    for (double factor = 1; Value * rows : graph.add_node(Dispatch{4}, {in[0].value, best[1]}))
      operands.push_back((in[0].with(rows).apply(Linear{}, in[2], in[3]).apply(Activation{"silu"}) * factor++).value);
    return in[0].with(graph.add(Combine{}, operands));
  });
}

const std::vector<WindowSpec>& windows_to_differentiate() {
  static const std::vector<WindowSpec> all{{{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
                                           {{3, 2}, {2, 2}, {1, 1}, {1, 0, 0, 1}},
                                           {{2, 1}, {1, 3}, {2, 1}, {0, 0, 0, 0}},
                                           {{2, 3}, {1, 1}, {1, 1}, {0, 0, 0, 0}, "SAME_LOWER"}};
  return all;
}

TEST(Gradient, OfConvolutions) {
  for (const WindowSpec& window : windows_to_differentiate()) {
    const int64_t height = window.kernel[0], width = window.kernel[1];
    for (const char* symbols : {"n", "n.hw"}) {
      const Operand x = normal({2, 4, 5, 6}, symbols);
      expect_true_gradients({x, normal({6, 2, height, width}), normal({6})}, applying(Conv{window, 2}));
      expect_true_gradients({x, normal({3, height * width * 4})}, applying(Conv{window}));
      const Constant packed = random_weight(3, height * width * 4, Encoding::integer_weights(8));
      expect_true_gradients({x}, [&](const Terms& in) {
        return in[0].apply(Conv{window}, in[0].with(in[0].graph->add_constant("w", packed)));
      });
    }
    expect_true_gradients({normal({2, 4, 3, 2}, "n"), normal({4, 3, height, width}), normal({6})},
                          applying(ConvTranspose{window, 2, {window.strides[0] - 1, 0}}));
  }
  expect_true_gradients({normal({1, 2, 8}, "n"), normal({3, 2, 3})},
                        applying(Conv{{{3}, {2}, {1}, {0, 0}, "SAME_UPPER"}}));
}

TEST(Gradient, OfPools) {
  std::vector<WindowSpec> windows = windows_to_differentiate();
  windows.push_back({{2, 3}, {2, 2}, {1, 1}, {0, 0, 0, 0}, "NOTSET", 1});
  for (const WindowSpec& window : windows)
    for (const char* function : {"max", "sum", "mean", "padded_mean"})
      for (const char* symbols : {"n", "n.hw"})
        expect_true_gradients({spaced({1, 2, 5, 6}, -2, 2, symbols)}, applying(Pool{window, function}));
}

// The tiny decoder, with an input added to each gain.
Graph decoder_with_open_gains(std::vector<Operand>& operands) {
  Graph graph = tiny_language_model(1);
  operands = {{random_ids(2, 5), "bl"}};
  for (Node& node : graph.nodes()) {
    if (!node.op.as<RmsNorm>()) continue;
    operands.emplace_back(node.inputs[1]->constant->decoded());
    graph.set_operand(node, 1, graph.add_input("gain", node.inputs[1]->type));
  }
  return graph;
}

TEST(Gradient, OfAWholeDecoderNeedsNoFallback) {
  std::vector<Operand> operands;
  const Graph decoder = decoder_with_open_gains(operands);
  expect_true_gradients(operands, [&](const Terms& in) {
    std::map<const Value*, Value*> copies{{nullptr, nullptr}};
    for (size_t index = 0; index < in.size(); ++index) copies[decoder.inputs()[index]] = in[index].value;
    for (const Value* value : decoder.constants()) copies[value] = in[0].graph->add_constant("", value->constant);
    for (const Node& node : decoder.nodes()) {
      Values inputs;
      for (const Value* input : node.inputs) inputs.push_back(copies.at(input));
      copies[node.outputs[0]] = in[0].graph->add(node.op, inputs);
    }
    return in[0].with(copies.at(decoder.outputs()[0].value));
  });
  CpuBackend cpu(test_threads());
  const auto program = compile(backward_of(decoder), cpu);
  for (const Launch& launch : program->launches) EXPECT_FALSE(launch.is_fallback) << launch.name();
}

TEST(Gradient, PassesStraightThroughRounding) {
  const Tensor seed = random_tensor({8}, 1e-12F);  // far below what f16 holds
  for (const Formula& rounding : {applying(Elementwise("Round")), applying(Encode{Encoding::int8_activations()}),
                                  Formula([](const Terms& in) { return in[0].cast(DType::f16).cast(DType::f32); })})
    EXPECT_EQ(values_of(gradients_of({normal({8})}, rounding, seed)[0]), values_of(seed));
}

TEST(Gradient, OfAGivenScaleIsTheRoundingErrorOrTheSaturatedCode) {
  const std::vector<Tensor> gradients =
      gradients_of({{floats({3}, {1.125F, 63.5F, -100})}, {floats({}, {0.5F})}},
                   applying(Encode{Encode::int8_with_given_scale()}), floats({3}, {1, 2, 4}));
  EXPECT_THAT(values_of(gradients[0]), ElementsAre(1, 2, 0));
  EXPECT_THAT(values_of(gradients[1]), ElementsAre((2 - 2.25F) - 4 * 127));
}

TEST(Gradient, IsZeroWhereNothingDependsOnASource) {
  const auto first_only = [](const Terms& in) { return in[0] + in[1].apply(Noise{}); };
  EXPECT_THAT(values_of(gradients_of({normal({2}), normal({2}, "n")}, first_only, floats({2}, {1, 1}))[1]),
              ElementsAre(0, 0));
}

TEST(Gradient, NamesAnOperatorThatHasNoneOnlyIfItIsOnTheWay) {
  const auto scattered = [](Term x) {
    const Term result = x.apply(ScatterElements{}, x.integers({1, 0}), x);
    result.value->name = "swapped";
    return result;
  };
  EXPECT_EQ(error_of([&] { backward_of(graph_of({normal({2})}, [&](const Terms& in) { return scattered(in[0]); })); }),
            "the operator ScatterElements that makes 'swapped' has no gradient, so nothing before it can be learned");
  expect_true_gradients({normal({2})},
                        [&](const Terms& in) { return in[0] * scattered(in[0].constant(floats({2}, {2, 3}))); });
}

TEST(Adam, TakesTheStepsOfItsDefinition) {
  CpuBackend cpu(test_threads());
  const auto program = compile(adam_step({0.9F, 0.999F, 1e-8F}), cpu);
  std::vector<Tensor> state{floats({2}, {1, -2}), floats({2}, {0, 0}), floats({2}, {0, 0})};
  double number = 1, mean = 0, square = 0;
  for (int step = 1; step <= 20; ++step) {
    const Tensor gradient = floats({2}, {values_of(random_tensor({1}))[0], 0});
    state.insert(state.end(), {gradient, floats({}, {0.01F}), floats({}, {static_cast<float>(step)})});
    state = run_once(program, state, test_threads());
    const double slope = gradient.values<float>()[0];
    mean = 0.9 * mean + 0.1 * slope;
    square = 0.999 * square + 0.001 * slope * slope;
    number -= 0.01 * mean / (1 - std::pow(0.9, step)) / (std::sqrt(square / (1 - std::pow(0.999, step))) + 1e-8);
    EXPECT_NEAR(state[0].values<float>()[0], number, step * 0x1p-23);
    EXPECT_EQ(state[0].values<float>()[1], -2);
  }
}

}  // namespace
}  // namespace planish
