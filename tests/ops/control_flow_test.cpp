#include "ops/control_flow.h"

#include "support/testing.h"

namespace planish {
namespace {

const TensorType kCountType{DType::i64}, kConditionType{DType::boolean};
const TensorType kRow{DType::f32, {3}}, kRowOfBytes{DType::u8, {3}}, kMatrix{DType::f32, {3, 3}};

// Gives back the inputs at `results`.
Subgraph passing_body(const Types& inputs, const std::vector<size_t>& results) {
  Graph graph;
  for (const TensorType& type : inputs) graph.add_input("", type);
  for (const size_t index : results) graph.add_output("", graph.inputs()[index]);
  return std::make_shared<const Graph>(std::move(graph));
}

Values add_on_inputs(Graph& graph, const Op& op, const Types& types) {
  for (const TensorType& type : types) graph.add_input("", type);
  return graph.add_node(op, graph.inputs());
}

std::string refusal_of(const Op& op, const Types& operands) {
  Graph graph;
  return error_of([&] { add_on_inputs(graph, op, operands); });
}

TEST(ControlFlow, ALoopMustFitItsBody) {
  const Types sound{kCountType, kConditionType, kRow, kMatrix};
  const Subgraph body = passing_body(sound, {1, 2});
  Graph graph;
  EXPECT_EQ(add_on_inputs(graph, Loop{body, 1}, sound)[0]->type, kRow);

  for (const TensorType& other : {kRowOfBytes, kMatrix})
    EXPECT_THAT(refusal_of(Loop{body, 1}, {kCountType, kConditionType, other, kMatrix}), HasSubstr("operand differs"));
  EXPECT_THAT(refusal_of(Loop{passing_body(sound, {1, 3}), 1}, sound), HasSubstr("carried value changes"));
  for (const int64_t carried : {-1, 3})
    EXPECT_THAT(refusal_of(Loop{passing_body(sound, {1, 2, 3, 3}), carried}, sound), HasSubstr("lacks the values"));
  EXPECT_THAT(refusal_of(Loop{passing_body({kRow, kConditionType, kRow, kMatrix}, {1, 2}), 1}, sound),
              HasSubstr("iteration's number"));
}

TEST(ControlFlow, AnIfMustFitBothBranches) {
  const If choice{passing_body({kRow}, {0}), passing_body({kMatrix, kRow}, {1})};
  Graph graph;
  EXPECT_EQ(add_on_inputs(graph, choice, {kConditionType, kRow, kMatrix, kRow})[0]->type, kRow);

  EXPECT_THAT(refusal_of(choice, {kConditionType, kMatrix, kMatrix, kRow}), HasSubstr("operand differs"));
  EXPECT_THAT(refusal_of(choice, {kConditionType, kRow, kMatrix, kRowOfBytes}), HasSubstr("operand differs"));
}

}  // namespace
}  // namespace planish
