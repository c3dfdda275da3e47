#include "convert/onnx/importer.h"

namespace planish::onnx {
namespace {

Values translate_if(Call& n, Importer& importer, Scope& scope) {
  const Bytes if_true = n.subgraph("then_branch");
  const Bytes if_false = n.subgraph("else_branch");
  if (const auto known = fixed_integers(n[0].value->type.integers); known && known->size() == 1)
    return importer.add_subgraph((*known)[0] ? if_true : if_false, {}, scope.inner(nullptr));

  Values operands{n[0].value};
  std::vector<Subgraph> branches;
  for (const Bytes message : {if_true, if_false}) {
    Body body;
    branches.push_back(body.finish(importer.add_subgraph(message, {}, scope.inner(&body))));
    operands.insert(operands.end(), body.captured().begin(), body.captured().end());
  }
  return scope.graph.add_node(If{branches[0], branches[1]}, operands);
}

Values translate_loop(Call& n, Importer& importer, Scope& scope) {
  Values carried;
  for (size_t input = Loop::kFirstCarried; input < n.input_count(); ++input) carried.push_back(n[input].value);
  return add_loop(scope.graph, n.optional(0), n.optional(1), carried, [&](Body& body, const Values& inputs) {
    return importer.add_subgraph(n.subgraph("body"), inputs, scope.inner(&body));
  });
}

Values translate_scan(Call& n, Importer& importer, Scope& scope) {
  require(n.opset >= 9, "planish lacks the batched Scan of opset 8");
  const int64_t scanned = n.integer("num_scan_inputs");
  require(scanned > 0 && scanned <= n.input_count(), "num_scan_inputs is out of range");
  const size_t states = n.input_count() - scanned;
  const auto setting = [&](const char* name, size_t index) {
    const Index all = n.integers(name);
    return index < all.size() ? all[index] : 0;
  };
  Values carried;
  Terms sources;
  for (size_t input = 0; input < states; ++input) carried.push_back(n[input].value);
  for (int64_t index = 0; index < scanned; ++index) {
    const Term source = n[states + index].move_axis(setting("scan_input_axes", index), 0);
    sources.push_back(setting("scan_input_directions", index) ? source.reversed(0) : source);
  }

  Values results = add_loop(scope.graph, sources[0].size(0).value, nullptr, carried, [&](Body& body, const Values& in) {
    const Term iteration{&body.graph(), in[Loop::kCount]};
    Values inputs(in.begin() + Loop::kFirstCarried, in.end());
    for (const Term& source : sources)
      inputs.push_back(iteration.with(body.capture(source.value)).take(0, iteration).value);
    Values outputs = importer.add_subgraph(n.subgraph("body"), inputs, scope.inner(&body));
    outputs.insert(outputs.begin(), in[Loop::kCondition]);
    return outputs;
  });
  for (size_t index = 0; states + index < results.size(); ++index) {
    Term stack = n.builder.with(results[states + index]);
    if (setting("scan_output_directions", index)) stack = stack.reversed(0);
    results[states + index] = stack.move_axis(0, setting("scan_output_axes", index)).value;
  }
  return results;
}

}  // namespace

const std::map<std::string, ControlFlowTranslator, std::less<>>& control_flow_translators() {
  static const std::map<std::string, ControlFlowTranslator, std::less<>> all{
      {"If", translate_if}, {"Loop", translate_loop}, {"Scan", translate_scan}};
  return all;
}

}  // namespace planish::onnx
