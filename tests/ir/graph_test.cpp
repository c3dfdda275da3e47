#include "ir/rewrite.h"
#include "ops/builder.h"
#include "support/properties.h"

namespace planish {
namespace {

RC_GTEST_PROP(Dim, IsARingAndReadsWhatItWrites, (int8_t a, int8_t b, int8_t c)) {
  const Dim x = Dim::symbol("batch") * a + b;
  const Dim y = Dim::symbol("length") + Dim::symbol("batch") * c;
  RC_ASSERT(x * (y + c) == y * x + x * c);
  RC_ASSERT((x + x * -1).known() == 0);
  RC_ASSERT(Dim::parse((x * y).text()) == x * y);
}

struct GraphTest : testing::Test {
  Graph graph;
  Term x{&graph, graph.add_input("x", {DType::f32, {Dim::symbol("rows"), 4}})};

  std::vector<std::string_view> operators() const {
    verify(graph);
    std::vector<std::string_view> names;
    for (const Node& node : graph.nodes()) names.push_back(node.op.name());
    return names;
  }
  // x * sigmoid(x) becomes a Relu, which is easy to spot.
  void rewrite_gates() {
    rewrite(graph, {{op_node<Mul>("root", {any_value("x"), Pattern{"gate", "Sigmoid", {any_value("x")}}}),
                     [](const Match& match) { return match.graph->add_node(Elementwise("Relu"), {match["x"]}); }}});
  }
};

TEST_F(GraphTest, NamesTheOperatorAndOperandsOfABadNode) {
  const Term y{&graph, graph.add_input("y", {DType::f32, {3}})};
  EXPECT_THAT(error_of([&] { return x + y; }), HasSubstr("Add(x: f32[rows, 4], y: f32[3])"));
  EXPECT_THAT(error_of([&] { graph.add(Add{}, {x.value}); }), HasSubstr("operand 2 is missing"));
  EXPECT_THAT(operators(), ElementsAre());
}

TEST_F(GraphTest, RewritesInEitherOrderAndKeepsNames) {
  const Term first = x * x.call("Sigmoid");
  const Term second = first.call("Sigmoid") * first;
  second.value->name = "hidden";
  graph.add_output("y", second.value);
  rewrite_gates();
  EXPECT_THAT(operators(), ElementsAre("Relu", "Relu"));
  EXPECT_EQ(graph.outputs()[0].value->name, "hidden");
}

TEST_F(GraphTest, LeavesAMatchWhoseInsideIsUsedOrWhoseLabelsDisagree) {
  const Term gate = x.call("Sigmoid");
  graph.add_output("gate", gate.value);
  graph.add_output("y", (x * gate * x.call("Sigmoid")).value);
  rewrite_gates();
  EXPECT_THAT(operators(), testing::Not(testing::Contains("Relu")));
}

TEST_F(GraphTest, SlicesOnlyWhatIsNeeded) {
  const Term middle = x.call("Tanh");
  const Term end = middle.call("Sqrt") + x;
  graph.add_output("other", x.call("Sin").value);
  graph = graph.slice({middle.value}, {{"y", end.value}});
  EXPECT_THAT(operators(), ElementsAre("Sqrt", "Add"));
  EXPECT_EQ(graph.inputs().size(), 2);
}

TEST_F(GraphTest, VerifierFindsAUseBeforeTheValueIsMade) {
  const Term first = x.call("Tanh");
  graph.set_operand(*first.value->producer, 0, x.call("Sin").value);
  EXPECT_THAT(error_of([&] { verify(graph); }), HasSubstr("before it is made"));
}

}  // namespace
}  // namespace planish
