#pragma once

#include <unordered_map>

#include "convert/onnx/stored_grids.h"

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
  std::unordered_map<std::string_view, Item> values;

  /// Empty for an input that is left out.
  Item find(std::string_view name);
  Scope inner(Body* new_body) {
    return {new_body ? new_body->graph() : graph, opset, depth + 1, this, new_body, arguments};
  }
};

/// What stands for it in the body.
Item captured(const Item& item, Body& body);

/// Is shown each tensor of the main graph under its name in the file, and gives what later nodes read in its place.
using TensorHook = std::function<Value*(Graph&, std::string_view name, Value*)>;

class Importer {
 public:
  Importer(const ModelProto& model, TensorReader& tensors, TensorHook hook = {})
      : model_(model), tensors_(tensors), hook_(std::move(hook)) {}

  /// The model's main graph, with its layers recognized.
  Graph import(const GraphProto& main);

  void add_initializers(const GraphProto& graph, Scope& scope);
  /// The graph's inputs must be in the scope already. Returns its outputs.
  Items add_body(const GraphProto& graph, Scope& scope);
  /// Binds the subgraph's inputs in order.
  Items add_subgraph(Bytes message, const Items& inputs, Scope scope);
  /// Whether anything that has been added was rounded to integers.
  bool is_quantized() const { return is_quantized_; }

 private:
  void bind(std::string_view name, Item item, Scope& scope) const;
  void add_nodes(const std::vector<NodeProto>& nodes, Scope& scope);
  Items translate(const NodeProto& node, Scope& scope);
  Items call_function(const FunctionProto& function, const NodeProto& call, const Items& inputs, Scope& scope);

  const ModelProto& model_;
  TensorReader& tensors_;
  TensorHook hook_;
  StoredGrids grids_;
  int64_t translated_ = 0;
  bool is_quantized_ = false;
};

const std::map<std::string, Translator, std::less<>>& translators();

/// For an operator that holds graphs, or takes or gives sequences.
using StructureTranslator = Items (*)(Call&, Importer&, Scope&);
const std::map<std::string, StructureTranslator, std::less<>>& structure_translators();
std::map<std::string, StructureTranslator, std::less<>> control_flow_translators();
std::map<std::string, StructureTranslator, std::less<>> sequence_translators();

}  // namespace planish::onnx
