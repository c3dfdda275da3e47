#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "convert/onnx/export/messages.h"
#include "ir/graph.h"
#include "ops/indexing.h"

namespace planish::onnx {

struct NeedsOpset {
  int64_t opset;
  std::string reason;
};

/// A matrix, seen as `shape` and then transposed. An empty `perm` leaves a constant as it is.
struct Arrangement {
  Index shape;
  Index perm;
};

/// What all the graphs of a model share. Constants belong to the main graph, where every body can see them.
struct ModelParts {
  int64_t opset;
  bool may_raise_opset;
  bool may_use_microsoft_operators = false;
  bool has_microsoft_operators = false;
  /// For symbols that get another name.
  std::map<std::string, std::string> axis_names;
  std::vector<Initializer> initializers;
  /// Those that turn encoded weights into f32.
  std::string decoding_nodes;
  std::unordered_set<std::string> names;
  std::map<std::pair<Constant, Index>, std::string> constants;
  /// Those without a name, by their contents: each node's formula brings its own copy.
  std::map<std::tuple<DType, Index, std::string>, std::string> literals;

  /// Throws NeedsOpset.
  void need(int64_t lowest_opset, std::string_view reason) const;
  void need(DType dtype) const;
  /// `wish`, unless that is empty or taken.
  std::string unique_name(const std::string& wish);
  /// Its name is a wish. Returns the one that it got.
  std::string add_initializer(Initializer initializer);
  /// Those of a packed matrix, one in each element.
  std::string add_codes(const Value& value, const Arrangement& arrangement);
  std::string add_tensor(const std::string& wish, const Tensor& tensor);
  std::string add_literal(const Tensor& tensor);
  std::string add_list(const Index& integers);
  /// Integer weights keep their codes. `feeds_product` asks for the DequantizeLinear that runtimes fuse with a product;
  /// elsewhere they would run it again for each input, so it is spelled in operators that they fold.
  std::string add_constant(const Value& value, const Arrangement& arrangement = {}, bool feeds_product = false);
};

class GraphWriter {
 public:
  explicit GraphWriter(ModelParts& parts) : model(parts) {}

  ModelParts& model;
  /// The results of DynamicQuantizeLinear for each value that has been through it.
  std::map<std::string, Names> dynamic_codes;

  /// Its fields, but for the initializers.
  std::string write_main(const Graph& graph);

  /// Adds a lowered graph's nodes, and returns the names of its results. With `names`, they get those.
  Names add_nodes(const Graph& graph, const Names& inputs, const Names& names = {});
  void declare(ValueRole role, const std::string& name, const TensorType& type);
  /// Declares it under a name of its own, which a body's result needs.
  void add_body_output(const std::string& name, const TensorType& type);
  void add_fields(const std::string& fields) { fields_ += fields; }
  EncodedGraph finish(const std::string& name) const { return {graph_name_field(name) + fields_}; }

  void add(std::string_view type, Names inputs, const Names& outputs, const Settings& settings);
  /// Returns the name of its one result.
  std::string add(std::string_view type, const Names& inputs, const Settings& settings = {});
  std::string cast(const std::string& value, DType to);
  /// Empty for null.
  std::string name_of(const Value* value);
  /// As i64 [1].
  std::string length_of(const Dim& dim);

 private:
  void add_node(const Node& node, const Names& outputs);
  std::string length_of_symbol(const std::string& symbol);
  void bind(const Value* value, const std::string& name);

  std::string fields_;
  std::unordered_map<const Value*, std::string> names_;
  /// For each symbol, a value and the axis that is as long.
  std::map<std::string, std::pair<std::string, int64_t>> symbol_sources_;
  std::map<Dim::Terms, std::string> lengths_;
};

/// One node, as its writer sees it.
struct NodeToWrite {
  GraphWriter& graph;
  const Node& node;
  Names outputs;
  /// The type in which operands of `carried` are passed, since ONNX's operator lacks theirs.
  DType carried;
  DType carrier;
  size_t first_carried;

  template <class Definition>
  const Definition& op() const {
    return *node.op.as<Definition>();
  }
  const TensorType& type(size_t input) const { return node.inputs[input]->type; }
  std::string operator[](size_t input) const;
  Names inputs() const;
  /// An operand of one element, with that many axes.
  std::string with_rank(size_t input, int64_t rank) const;
  void need(int64_t opset, std::string_view reason) const { graph.model.need(opset, reason); }
  void finish(std::string_view type, const Names& inputs, const Settings& settings = {}) const {
    graph.add(type, inputs, outputs, settings);
  }
};

struct NodeWriter {
  /// Which types the ONNX operator takes.
  enum Types : uint8_t { any, standard, wide_numbers };

  void (*write)(const NodeToWrite&);
  Types types = standard;
  /// The operand whose type that is about.
  size_t subject = 0;
};

using NodeWriters = std::map<std::string_view, NodeWriter>;
/// By the name of planish's operator.
const NodeWriters& node_writers();
NodeWriters tensor_writers();
NodeWriters layer_writers();
NodeWriters product_writers();
NodeWriters control_flow_writers();

/// Whether the second operand is a constant that may be stored as this node wants it, with no second copy for another.
bool owns_weight(const Node& node);
/// Whether DequantizeLinear gives its numbers from its codes and scales.
inline bool is_dequantized_linearly(const Encoding& encoding) {
  return encoding.is_scaled_integers() || encoding == Encoding::rows_of(Encoding::Codes::fp8);
}
/// For an Encode that QuantizeLinear can do: the axis along which its scale varies, or any if it does not.
std::optional<int64_t> quantized_axis(const Node& encode);

}  // namespace planish::onnx
