#include <algorithm>

#include "compiler/compile.h"
#include "ir/folding.h"
#include "ir/rewrite.h"

namespace planish {
namespace {

// Larger results are left to run time, so that a small file cannot make loading allocate without bound.
constexpr int64_t kMaxFoldedElements = int64_t{1} << 24;
constexpr int64_t kMaxFoldedElementsInAll = int64_t{1} << 28;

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

class Folder {
 public:
  explicit Folder(Graph& graph) : graph_(graph) {}

  Values operator()(const Node& node) {
    Types types;
    for (const Value* output : node.outputs) types.push_back(output->type);
    Values constants = fold(graph_, node.op, node.inputs, types, std::min(kMaxFoldedElements, elements_left_));
    for (const Value* constant : constants) elements_left_ -= constant->constant->size();
    return constants;
  }

 private:
  Graph& graph_;
  int64_t elements_left_ = kMaxFoldedElementsInAll;
};

}  // namespace

void optimize(Graph& graph, const Backend& backend) {
  widen_other_constants(graph);
  Folder folder(graph);
  rewrite_nodes(graph, std::ref(folder));
  backend.fuse(graph);
  rewrite_nodes(graph, [&](const Node& node) {
    if (Values constants = folder(node); !constants.empty()) return constants;
    return backend.supports(node) ? Values{} : node.op.decompose(graph, node.inputs);
  });
  verify(graph);
}

}  // namespace planish
