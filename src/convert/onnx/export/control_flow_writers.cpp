#include "convert/onnx/export/graph_writer.h"
#include "ops/control_flow.h"

namespace planish::onnx {
namespace {

// A body reads the outer values by their names.
EncodedGraph written_branch(const NodeToWrite& n, const Graph& branch, size_t first_operand) {
  Names inputs;
  for (size_t index = 0; index < branch.inputs().size(); ++index) inputs.push_back(n[first_operand + index]);
  GraphWriter writer(n.graph.model);
  for (size_t index = 0; const std::string& result : writer.add_nodes(branch, inputs))
    writer.add_body_output(result, branch.outputs()[index++].value->type);
  return writer.finish(n.graph.model.unique_name("branch"));
}

void write_if(const NodeToWrite& n) {
  const auto& op = n.op<If>();
  n.finish("If", {n[0]},
           {{"then_branch", written_branch(n, *op.if_true, 1)},
            {"else_branch", written_branch(n, *op.if_false, 1 + op.if_true->inputs().size())}});
}

// ONNX's Loop cannot join slices of different lengths, so it carries a sequence of them.
void write_loop(const NodeToWrite& n) {
  const auto& op = n.op<Loop>();
  ModelParts& model = n.graph.model;
  const size_t declared = Loop::kFirstCarried + op.carried;
  const size_t first_joined = n.outputs.size() - op.joined;
  const auto type_of_result = [&](size_t index) -> const TensorType& {
    return op.body->outputs()[1 + index].value->type;
  };

  GraphWriter body(model);
  Names operands{n.with_rank(Loop::kCount, 0), n.with_rank(Loop::kCondition, 0)};
  Names inputs;
  for (const Value* input : op.body->inputs()) {
    const size_t index = inputs.size();
    inputs.push_back(index < declared ? model.unique_name(input->name) : n[index]);
    if (index < declared) body.declare(ValueRole::input, inputs.back(), input->type);
    if (index < declared && index >= Loop::kFirstCarried) operands.push_back(n[index]);
  }
  const Names results = body.add_nodes(*op.body, inputs);
  const std::string goes_on = n.node.inputs[Loop::kCondition] ? results[0] : inputs[Loop::kCondition];
  body.add_body_output(body.add("Reshape", {goes_on, model.add_list({})}), {DType::boolean});
  Names outputs(n.outputs.begin(), n.outputs.begin() + op.carried);
  for (int64_t index = 0; index < op.carried; ++index) body.add_body_output(results[1 + index], type_of_result(index));

  for (size_t index = first_joined; index < n.outputs.size(); ++index) {
    Shape empty = type_of_result(index).shape;
    empty[0] = 0;
    const DType dtype = type_of_result(index).dtype;
    operands.push_back(n.graph.add("SequenceConstruct", {model.add_literal(Tensor(dtype, *fixed_shape(empty)))}));
    const std::string before = model.unique_name("");
    body.add_fields(sequence_field(ValueRole::input, before, dtype));
    body.add_fields(sequence_field(ValueRole::output, body.add("SequenceInsert", {before, results[1 + index]}), dtype));
    outputs.push_back(model.unique_name(""));
  }
  for (size_t index = op.carried; index < first_joined; ++index) {
    body.add_body_output(results[1 + index], type_of_result(index));
    outputs.push_back(n.outputs[index]);
  }
  n.graph.add("Loop", operands, outputs, {{"body", body.finish(model.unique_name("body"))}});
  for (int64_t index = 0; index < op.joined; ++index)
    n.graph.add("ConcatFromSequence", {outputs[op.carried + index]}, {n.outputs[first_joined + index]},
                {{"axis", int64_t{0}}});
}

}  // namespace

NodeWriters control_flow_writers() {
  return {{"If", {write_if, NodeWriter::any}}, {"Loop", {write_loop, NodeWriter::any}}};
}

}  // namespace planish::onnx
