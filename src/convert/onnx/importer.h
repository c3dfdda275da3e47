#pragma once

#include <unordered_map>

#include "convert/onnx/call.h"
#include "ops/control_flow.h"

namespace planish::onnx {

/// Of subgraphs and calls of functions.
inline constexpr int kMaxNesting = 32;

/// The names that a graph, a subgraph or the body of a function can see.
struct Scope {
  Graph& graph;
  int64_t opset;
  int depth = 0;
  Scope* outer = nullptr;
  /// Set if `graph` is not the outer scope's.
  Body* body = nullptr;
  /// Those of the enclosing call of a function.
  const std::vector<AttributeProto>* arguments = nullptr;
  std::unordered_map<std::string_view, Value*> values;

  /// Null for an input that is left out.
  Value* find(std::string_view name);
  Scope inner(Body* new_body) {
    return {new_body ? new_body->graph() : graph, opset, depth + 1, this, new_body, arguments};
  }
};

class Importer {
 public:
  Importer(const ModelProto& model, TensorReader& tensors) : model_(model), tensors_(tensors) {}

  void add_initializers(const GraphProto& graph, Scope& scope);
  /// The graph's inputs must be in the scope already. Returns its outputs.
  Values add_body(const GraphProto& graph, Scope& scope);
  /// Binds the subgraph's inputs in order.
  Values add_subgraph(Bytes message, const Values& inputs, Scope scope);

 private:
  void add_nodes(const std::vector<NodeProto>& nodes, Scope& scope);
  Values translate(const NodeProto& node, Scope& scope);
  Values call_function(const FunctionProto& function, const NodeProto& call, const Values& inputs, Scope& scope);

  const ModelProto& model_;
  TensorReader& tensors_;
  int64_t translated_ = 0;
};

const std::map<std::string, Translator, std::less<>>& translators();

using ControlFlowTranslator = Values (*)(Call&, Importer&, Scope&);
const std::map<std::string, ControlFlowTranslator, std::less<>>& control_flow_translators();

}  // namespace planish::onnx
