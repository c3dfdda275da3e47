// The conformance test of the kernels that imported graphs use.

#include <cfloat>

#include "backends/conformance/conformance.h"
#include "ops/convolution.h"
#include "ops/sampling.h"
#include "ops/scattering.h"

namespace planish {
namespace {

Tensor random_of(DType dtype, const Index& shape) {
  if (dtype != DType::boolean) return converted(random_tensor(shape, 20), dtype);
  const Tensor truths(dtype, shape);
  for (uint8_t& truth : truths.values<uint8_t>()) truth = test_random()() % 2;
  return truths;
}

// Some axes are empty or single, and some shapes are large enough for several tasks.
Index random_shape() {
  Index shape(up_to(4));
  for (int64_t& length : shape) length = up_to(25) == 1 ? 0 : up_to(4);
  if (up_to(3) == 1) shape[up_to(std::ssize(shape)) - 1] = up_to(8) == 1 ? 700 : 37;
  return shape;
}

Index broadcast_from(Index shape) {
  for (int64_t& length : shape) length = up_to(3) == 1 ? 1 : length;
  return {shape.begin() + (up_to(3) == 1), shape.end()};
}

Index random_perm(int64_t rank) {
  Index perm = axes_between(0, rank);
  std::ranges::shuffle(perm, test_random());
  return perm;
}

TEST_P(Conformance, FunctionsOfFloatsOverTheirWholeRange) {
  std::vector<float> numbers{0, NAN, INFINITY, 0.5, 1, 2, 2.5, 0.2999F, 0.3F, 88.5F, 89, 100, FLT_MAX};
  for (int power = -200; power < 40; ++power) numbers.push_back(std::pow(1.13F, static_cast<float>(power)));
  for (const float number : std::vector(numbers)) numbers.push_back(-number);
  TestGraph g;
  const Term x = g.input(floats({std::ssize(numbers)}, numbers));
  for (const char* function : {"Abs", "Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "IsNaN", "Log", "Neg", "Relu",
                               "Round", "Sigmoid", "Sin", "Softplus", "Sqrt", "Tanh"})
    g.output(x.call(function));
  const Term few = g.input(floats({8, 1}, {0, NAN, INFINITY, -INFINITY, 2, -3, 0.5, 1}));
  for (const char* function : {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Equal", "Less", "LessOrEqual"}) {
    g.output(x.call(function, few));
    g.output(few.call(function, x));
  }
  // An exponential is the square of one that is good to two units in the last place, and tanh loses two bits at 0.3.
  expect_each_element(g, 8 * FLT_EPSILON, FLT_MIN);
}

TEST_P(Conformance, IntegersWrapAndAreNotDividedByZero) {
  for (const DType dtype : {DType::i64, DType::i32}) {
    const auto [lowest, highest] = range_of(dtype);
    const auto numbers = [&](const Index& shape, const std::vector<double>& values) {
      return converted(make_tensor(DType::f64, shape, values), dtype);
    };
    TestGraph g;
    const Term a = g.input(numbers({6}, {lowest, highest, -7, -1, 0, 7}));
    const Term b = g.input(numbers({5, 1}, {lowest, highest, -1, 2, 7}));
    for (const char* function : {"Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less", "LessOrEqual"})
      g.output(a.call(function, b));
    g.output(-a);
    g.output(a.call("Abs"));
    g.output(g.input(numbers({}, {9})).apply(Range{}, a.scalar(-20), a.scalar(-4)));
    expect_each_element(g);
    g.output(b / a);
    EXPECT_THAT(error_of([&] { run(g); }), HasSubstr("divided by zero"));
  }
}

TEST_P(Conformance, ChoicesAndCastsUnderAnyBroadcast) {
  for (int round = 0; round < 80; ++round) {
    const Index shape = random_shape();
    const DType dtype = std::array{DType::f32, DType::i64, DType::f16, DType::u8}[round % 4];
    TestGraph g;
    const Term p = g.input(random_of(DType::boolean, broadcast_from(shape)));
    const Term q = g.input(random_of(DType::boolean, broadcast_from(shape)));
    const Term a = g.input(random_of(dtype, broadcast_from(shape)));
    for (const char* function : {"And", "Or", "Xor", "Equal"}) g.output(p.call(function, q));
    g.output(p.choose(a, g.input(random_of(dtype, broadcast_from(shape)))));
    for (const DType to : {DType::f32, DType::f16, DType::i32, DType::boolean}) g.output(a.apply(Cast{to}));
    g.output(a.cast(DType::f32) - g.input(random_tensor(broadcast_from(shape))));
    expect_each_element(g);
  }
}

TEST_P(Conformance, MovesOfAnyTypeAndShape) {
  for (int round = 0; round < 120; ++round) {
    const Index shape = random_shape();
    const int64_t rank = std::ssize(shape);
    const DType dtype = std::array{DType::f32, DType::i64, DType::f16, DType::u8}[round % 4];
    const int64_t axis = up_to(rank) - 1;
    TestGraph g;
    const Term x = g.input(random_of(dtype, shape));
    g.output(x.apply(Transpose{random_perm(rank)}));
    g.output(x.slice(axis, up_to(9) - 5, up_to(80) - 40, up_to(2) == 1 ? up_to(3) : -up_to(3)));
    g.output(concat({x, x.slice(axis, 1, 3), x}, axis));
    g.output(g.input(random_of(dtype, broadcast_from(shape))).expand(x.sizes()));
    Index amounts(2 * rank);
    for (int64_t index = 0; index < 2 * rank; ++index) amounts[index] = up_to(6) - 1 - (shape[index % rank] > 2);
    for (const char* mode : {"constant", "edge", "reflect", "wrap"})
      if (element_count(shape) > 0 || mode[0] == 'c') g.output(x.apply(Pad{mode}, x.integers(amounts), x.scalar(7)));
    if (shape[axis] > 0) {
      const Tensor indices(DType::i64, round % 3 ? Index{2, up_to(3)} : Index{});
      for (int64_t& index : indices.values<int64_t>()) index = up_to(2 * shape[axis]) - 1 - shape[axis];
      g.output(x.take(axis, g.input(indices)));
      Index fewer = shape;
      for (int64_t& length : fewer) length -= length > 1 && up_to(2) == 1;
      fewer[axis] = up_to(5);
      const Tensor picks(DType::i64, fewer);
      for (int64_t& index : picks.values<int64_t>()) index = up_to(2 * shape[axis]) - 1 - shape[axis];
      g.output(x.apply(GatherElements{axis}, g.input(picks)));
    }
    expect_each_element(g);
  }
}

TEST_P(Conformance, ReductionsOverAnyAxes) {
  for (int round = 0; round < 120; ++round) {
    const Index shape = round % 30 ? random_shape() : Index{2, 3, 9001};
    Index axes = round % 60 ? random_perm(std::ssize(shape)) : Index{1, 2};
    if (round % 60) axes.resize(up_to(std::ssize(shape) + 1) - 1);
    const Tensor numbers = random_tensor(shape);
    if (numbers.size() > 0 && round % 4 == 1)
      numbers.values<float>()[up_to(numbers.size()) - 1] = round % 8 == 1 ? NAN : -INFINITY;
    TestGraph exact;
    const Term x = exact.input(numbers);
    const Term whole = exact.input(random_of(DType::i64, shape));
    for (const char* function : {"Max", "Min"}) exact.output(x.apply(Reduce{function, round % 2}, x.integers(axes)));
    for (const char* function : {"Max", "Min", "Add", "Mul"}) exact.output(whole.reduce(function, axes));
    expect_each_element(exact);

    // With no cancellation, a sum is as good as its longest chain of f32 additions, which is under 64.
    TestGraph sums;
    const Term sizes = sums.input(numbers).call("Abs");
    for (const char* function : {"Add", "Mean"}) sums.output(sizes.reduce(function, axes));
    expect_each_element(sums, 32 * FLT_EPSILON);
  }
}

TEST_P(Conformance, ResizeAndSoftmaxAlongAnyAxis) {
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (const char* coordinates : {"half_pixel", "asymmetric", "align_corners"}) {
      TestGraph g;
      const Term x = g.input(random_tensor({2, 3, up_to(9), up_to(9)}));
      const Resize op{.axes = {0, 1, 2, 3}, .mode = mode, .coordinates = coordinates};
      for (const Index& sizes : {Index{2, up_to(3), up_to(20), up_to(20)}, fixed_shape(x.shape()).value()})
        g.output(x.with(g.graph.add(op, {x.value, nullptr, nullptr, x.integers(sizes).value})));
      g.output(x.apply(Softmax{up_to(4) - 1}));
      launches(g);
      expect_defined_result(g);
    }
  }
}

TEST_P(Conformance, ASoftmaxKeepsWeightsWhoseLogarithmsAreFinite) {
  TestGraph g;
  g.output(g.input(floats({5}, {0, -59, -61, -86, -INFINITY})).apply(Softmax{}));
  expect_each_element(g, kFloatGap);
}

TEST_P(Conformance, HalvesAreComputedInF32) {
  TestGraph g;
  const Term x = g.input(converted(random_tensor({1, 3, 5, 5}), DType::f16)).call("Abs");
  for (const Term& result : {x * x, x < x.scalar(1), x.apply(MatMul{}, x), x.reduce("Mean", {1}), x.apply(Softmax{}),
                             x.apply(Conv{{{5, 5}, {2, 2}, {1, 1}, {2, 2, 2, 2}}}, x)})
    g.output(result);
  expect_each_element(g, 0x1p-10);  // rounding twice can move a result to its neighbour
}

TEST_P(Conformance, AResidualAndAnActivationJoinAConvolution) {
  for (const int64_t groups : {1, 2, 6}) {
    TestGraph g;
    const Term x = g.input(random_tensor({2, 6, 5, 7}));
    const auto filtered = [&](Term in) {
      return in.apply(Conv{{{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}, groups},
                      g.input(random_tensor({6, 6 / groups, 3, 3})), g.vector(6));
    };
    const Term y = (x + filtered(filtered(x).apply(Activation{"silu"}))).apply(Activation{"relu"});
    g.output(filtered(y) + y);
    expect_cpu_kernels(g, testing::SizeIs(3));
    g.output(filtered(x).apply(Activation{"relu"}).apply(Activation{"gelu"}) + x);
    g.output(filtered(x) + g.input(random_tensor({6, 1, 7})));
    expect_defined_result(g);
  }
}

Term transposed_input(TestGraph& g, const Index& shape) {
  const Index perm = random_perm(std::ssize(shape));
  Index stored(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) stored[perm[axis]] = shape[axis];
  return g.input(random_tensor(stored)).transpose(perm);
}

// A quarter of the masks hide everything from some query, and others hold a NaN or plus infinity.
Term masked(TestGraph& g, Term scores, const Index& shape) {
  const Tensor choices = random_of(DType::boolean, broadcast_from(shape));
  if (up_to(4) == 1)
    std::fill_n(choices.values<uint8_t>().begin(), std::min(choices.size(), shape.back()), up_to(2) - 1);
  const float filler = std::array{-INFINITY, -INFINITY, -FLT_MAX, -FLT_MAX, -3.0F, NAN, INFINITY}[up_to(7) - 1];
  const int64_t kind = up_to(4);
  if (kind == 1) return g.input(choices).choose(scores, scores.scalar(filler));
  if (kind == 2) return g.input(choices).choose(scores.scalar(filler), scores);
  const Tensor bias = random_tensor(choices.shape());
  for (int64_t i = 0; i < bias.size(); ++i)
    if (choices.values<uint8_t>()[i]) bias.values<float>()[i] = filler;
  return kind == 3 ? scores + g.input(bias) : g.input(bias) + scores;
}

TEST_P(Conformance, SpelledOutAttentionIsOneLaunch) {
  for (int round = 0; round < 150; ++round) {
    const Index batch{up_to(2), up_to(3)};
    const int64_t queries = up_to(round % 5 ? 5 : 60);
    const int64_t keys = round == 7 ? 0 : up_to(40);
    const int64_t depth = up_to(20);
    const auto stack = [&](int64_t rows, int64_t columns) {
      Index shape = broadcast_from(batch);
      shape.insert(shape.end(), {rows, columns});
      return shape;
    };
    TestGraph g;
    Term q = transposed_input(g, stack(round % 11 ? queries : 1, depth));
    Term k = transposed_input(g, stack(depth, keys));
    if (round % 2) q = q * 0.6;
    if (round % 3) k = k.scalar(0.7) * k;
    Term scores = q.apply(MatMul{}, k);
    if (round % 4 == 0) scores = scores / 3;
    for (int64_t masks = up_to(4) - 1; masks > 0; --masks)
      scores = masked(g, scores, {batch[0], batch[1], queries, keys});
    Term weights = scores.apply(Softmax{});
    if (up_to(2) == 1) weights = weights.call("IsNaN").choose(weights.scalar(0), weights);
    const Term mixed = weights.apply(MatMul{}, transposed_input(g, stack(keys, up_to(35))));
    g.output(mixed.transpose(random_perm(mixed.rank())));
    expect_cpu_kernels(g, ElementsAre("DenseAttention"));
    expect_each_element(g, 0, kFloatGap);  // results are means of values of about unit size
  }
}

TEST_P(Conformance, AttentionWhoseScoresAreWantedStaysSpelledOut) {
  TestGraph g;
  const Term x = g.input(random_tensor({5, 5}));
  const Term scores = x.apply(MatMul{}, x);
  g.output(scores.apply(Softmax{}).apply(MatMul{}, x));
  g.output(scores);
  EXPECT_THAT(kernel_names(g), ElementsAre("MatMul", "Softmax", "MatMul"));
  expect_defined_result(g);
}

}  // namespace
}  // namespace planish
