// The definitions are the oracle for every kernel, so they are held to values worked out by hand.

#include "ops/control_flow.h"
#include "ops/quantization.h"
#include "ops/registry.h"
#include "support/graphs.h"

namespace planish {
namespace {

Tensor apply_op(const Op& op, const std::vector<Tensor>& operands) {
  TestGraph g;
  Values inputs;
  for (const Tensor& operand : operands) inputs.push_back(g.input(operand).value);
  g.graph.add_output("y", g.graph.add(op, inputs));
  return run_as_defined(g.graph, g.inputs)[0];
}

auto gives(const std::vector<float>& expected) {
  return testing::ResultOf(values_of, testing::Pointwise(testing::FloatNear(1e-5F), expected));
}

Tensor one(int64_t value) { return make_tensor<int64_t>(DType::i64, {1}, {value}); }
Tensor two_by_three() { return floats({2, 3}, {1, 2, 3, 4, 5, 6}); }

TEST(Operators, RangeTellsLargeIntegersApart) {
  constexpr int64_t kStart = int64_t{1} << 60;
  const Tensor range = apply_op(Range{}, {one(kStart), one(kStart + 3), one(2)});
  EXPECT_THAT(range.values<int64_t>(), testing::ElementsAre(kStart, kStart + 2));
}

TEST(Operators, Broadcast) {
  EXPECT_THAT(apply_op(Elementwise("Sub"), {floats({2, 1}, {10, 20}), floats({3}, {1, 2, 3})}),
              gives({9, 8, 7, 19, 18, 17}));
  EXPECT_THAT(apply_op(MatMul{}, {floats({2, 1, 2}, {1, 0, 1, 1}), two_by_three()}), gives({1, 2, 3, 5, 7, 9}));
}

TEST(Operators, Move) {
  EXPECT_THAT(apply_op(Transpose{{1, 0}}, {two_by_three()}), gives({1, 4, 2, 5, 3, 6}));
  EXPECT_THAT(apply_op(Slice{}, {two_by_three(), one(9), one(0), one(-1), one(-1)}), gives({3, 2, 6, 5}));
  EXPECT_THAT(apply_op(Concat{1}, {floats({2, 1}, {7, 8}), two_by_three()}), gives({7, 1, 2, 3, 8, 4, 5, 6}));
  const auto indices = [](int64_t second) { return make_tensor<int64_t>(DType::i64, {2}, {0, second}); };
  EXPECT_THAT(apply_op(Gather{1}, {two_by_three(), indices(-1)}), gives({1, 3, 4, 6}));
  EXPECT_THAT(error_of([&] { apply_op(Gather{1}, {two_by_three(), indices(3)}); }), HasSubstr("index 3"));
}

TEST(Operators, Reduce) {
  EXPECT_THAT(apply_op(Reduce{"Mean"}, {two_by_three(), one(0)}), gives({2.5, 3.5, 4.5}));
  EXPECT_THAT(apply_op(Softmax{}, {floats({3}, {1000, 1000, -INFINITY})}), gives({0.5, 0.5, 0}));
}

TEST(Operators, Layers) {
  EXPECT_THAT(apply_op(Linear{}, {floats({3}, {1, 0, -1}), two_by_three(), floats({2}, {5, 6})}), gives({3, 4}));
  EXPECT_THAT(apply_op(RmsNorm{0}, {floats({2}, {1, 7}), floats({2}, {5, 10})}), gives({1, 14}));
  EXPECT_THAT(apply_op(LayerNorm{0}, {floats({2}, {1, 7}), floats({2}, {2, 3}), floats({2}, {1, 1})}), gives({-1, 4}));
  const Tensor total = floats({2, 2}, {1, 0, 0, 0});
  EXPECT_THAT(apply_op(AddGram{}, {total, floats({2, 2}, {1, 2, 3, 4})}), gives({2}));
  EXPECT_THAT(total, gives({11, 14, 14, 20}));
  EXPECT_THAT(apply_op(Histogram{3}, {floats({6}, {-9, 0.5, 1, NAN, 2.9F, 7}), floats({}, {0}), floats({}, {3})}),
              gives({2, 1, 2}));
  EXPECT_THAT(apply_op(Activation{"silu"}, {floats({1}, {1})}), gives({0.731059F}));
  EXPECT_THAT(apply_op(Activation{"gelu"}, {floats({1}, {1})}), gives({0.841345F}));
  EXPECT_THAT(apply_op(Activation{"gelu_tanh"}, {floats({1}, {1})}), gives({0.841192F}));
}

TEST(Operators, AttentionSeesOnlyItsWindow) {
  const Tensor zeros(DType::f32, {1, 3, 1});
  const Tensor values = floats({1, 3, 1}, {3, 6, 12});
  EXPECT_THAT(apply_op(Attention{}, {zeros, zeros, values}), gives({3, 4.5, 7}));
  EXPECT_THAT(apply_op(Attention{{.window = 2}}, {zeros, zeros, values}), gives({3, 4.5, 9}));
  EXPECT_THAT(apply_op(Rope{}, {floats({1, 1, 4}, {1, 2, 3, 4}), floats({1, 1, 4}, {1, 0, 0, 1})}),
              gives({1, -4, 3, 2}));
}

TEST(Operators, EncodeRoundsTiesToEvenWithinEachGroup) {
  const Encoding pairs{Encoding::Codes::integer, 8, {{DType::f32, 2}}};
  EXPECT_THAT(apply_op(Encode{pairs}, {floats({7}, {127, 2.5, -254, 7, 0, 0, 3})}), gives({127, 2, -254, 8, 0, 0, 3}));
}

TEST(Operators, RotateSpreadsAndUndoesItself) {
  const Tensor spike(DType::f32, {16});
  spike.values<float>()[0] = 4;
  EXPECT_THAT(apply_op(Rotate{16}, {spike}), gives(std::vector<float>(16, 1)));
  const Tensor x = random_tensor({2, 32});
  EXPECT_THAT(apply_op(Rotate{16}, {apply_op(Rotate{16}, {x})}), gives(values_of(x)));
}

TEST(Operators, RefuseSenselessAttributes) {
  for (const Op& op :
       std::vector<Op>{Transpose{{0, 0}}, Reshape(Shape{5}), Softmax{-3}, Rotate{3}, Activation{"none"}, Encode{}})
    EXPECT_THAT(error_of([&] { apply_op(op, {two_by_three()}); }), HasSubstr(std::string(op.name()) + "(in1"));
}

TEST(Operators, EachStoredOneHasADefinition) {
  for (const Op& op : stored_operators())
    EXPECT_TRUE(op.has_reference() || op.has_decomposition() || !bodies_of(op).empty()) << op.name();
}

}  // namespace
}  // namespace planish
