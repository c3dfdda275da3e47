#include "compiler/precision.h"

#include <map>

#include "ops/attention.h"
#include "ops/layers.h"
#include "ops/quantization.h"

namespace planish {

bool keep_state_in(DType state, Graph& graph) {
  bool has_state = false;
  for (Node& node : graph.nodes()) {
    if (!node.op.as<Attention>()) continue;
    Attention attention = *node.op.as<Attention>();
    attention.state = state;
    node.op = attention;
    has_state = true;
  }
  return has_state;
}

void round_activations(Graph& graph, const std::function<bool(const Encoding&)>& is_coarse) {
  std::map<std::pair<const Value*, bool>, Value*> rounded;
  for (Node& node : graph.nodes()) {
    if (!node.op.as<Linear>() || !node.inputs[1]->constant || !node.inputs[0]->type.encoding.is_plain()) continue;
    const Encoding& weights = node.inputs[1]->type.encoding;
    // planish's own encodings were made for one scale in 256, and `quantize` stores that.
    if (!weights.is_packed() || weights.codes == Encoding::Codes::fp8 || weights.is_own() || weights.is_vptq())
      continue;
    const bool coarse = is_coarse && is_coarse(weights);
    Value*& input = rounded[{node.inputs[0], coarse}];
    const Graph::InsertionPoint here(graph, node);
    if (!input)
      input = graph.add(Encode{coarse ? Encoding::int8_activations() : Encoding::int8_activations_by_group()},
                        {node.inputs[0]});
    graph.set_operand(node, 0, input);
  }
  if (!rounded.empty()) keep_state_in(DType::f16, graph);
}

}  // namespace planish
