#include <algorithm>

#include "compiler/compile.h"
#include "compiler/simplify.h"
#include "ir/folding.h"
#include "ir/rewrite.h"

namespace planish {
namespace {

// Kernels read encoded weights. Other constants, such as gains and biases, are small, and are taken as f32.
void widen_other_constants(Graph& graph) {
  for (Node& node : graph.nodes()) {
    for (int index = 0; index < std::ssize(node.inputs); ++index) {
      const Value* value = node.inputs[index];
      if (!value || !value->constant || value->type.encoding.is_plain() || index == node.op.traits().weight) continue;
      graph.set_operand(node, index, graph.add_constant(value->name, make_constant(value->constant->decoded())));
    }
  }
}

}  // namespace

void optimize(Graph& graph, const Backend& backend) {
  widen_other_constants(graph);
  ConstantFolder folder;
  simplify(graph, [&](const Node& node) { return folder.fold(graph, node); });
  share_sizes(graph);
  backend.claim(graph);
  backend.fuse(graph);
  rewrite_nodes(graph, [&](const Node& node) {
    if (Values constants = folder.fold(graph, node); !constants.empty()) return constants;
    return backend.supports(node) ? Values{} : node.op.decompose(graph, node.inputs);
  });
  verify(graph);
}

}  // namespace planish
