#include "convert/onnx/survey.h"

#include "convert/onnx/importer.h"

namespace planish::onnx {
namespace {

struct Elsewhere {
  static constexpr std::string_view kName = "onnx.File";
  static constexpr OpTraits kTraits{.required = 0, .variadic = true};
  Types results;

  Types infer(OperandTypes) const { return results; }
};

std::string weight_type_name(DType dtype) {
  if (is_float(dtype)) return is_narrow(dtype) ? fmt::format("fp{}", stored_bits(dtype)) : std::string(name_of(dtype));
  return fmt::format("int{}", stored_bits(dtype));
}

}  // namespace

Survey::Survey(const ModelProto& model, TensorReader& tensors) {
  add_graph(parse_graph(*model.graph), tensors, 0);
  for (const auto& entry : model.functions) add_nodes(entry.second.nodes, tensors, 1);
}

void Survey::add_graph(const GraphProto& graph, TensorReader& tensors, int depth) {
  if (depth > kMaxNesting) fail("graphs are nested more than {} deep", kMaxNesting);
  if (graph.has_sparse_initializers) fail("planish lacks sparse initializers. Export the model without them.");
  add_nodes(graph.nodes, tensors, depth);
  for (const Bytes initializer : graph.initializers) add_tensor(initializer, tensors);
}

void Survey::add_nodes(const std::vector<NodeProto>& nodes, TensorReader& tensors, int depth) {
  for (const NodeProto& node : nodes) {
    has_fixed_ranges |= node.type == "QuantizeLinear";
    if (node.type == "MatMulNBits") packed_bits_ = std::clamp<int64_t>(node.integer("bits", 4), 1, 8);
    if (const AttributeProto* place = node.attribute("ep_cache_context"); place && !place->texts.empty())
      engine = node.integer("embed_mode", 1) ? "" : place->texts[0];
    // planish notes an engine's precision there.
    if (const AttributeProto* notes = engine ? node.attribute("notes") : nullptr; notes && !notes->texts.empty())
      weights[std::string(notes->texts[0])] = 1;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.name == "sparse_value") fail("planish lacks sparse constants. Export the model without them.");
      if (attribute.tensor) add_tensor(*attribute.tensor, tensors);
      if (attribute.graph) add_graph(parse_graph(*attribute.graph), tensors, depth + 1);
    }
  }
}

void Survey::add_tensor(Bytes message, TensorReader& tensors) {
  const TensorProto tensor = parse_tensor(message);
  if (tensor.is_external) tensors.check_external(tensor);
  const bool holds_scales = tensor.name.find("scales") != std::string_view::npos;
  if (tensor.shape.size() < 2 || holds_scales || !has_dtype(tensor.element_type)) return;
  const DType dtype = dtype_of(tensor.element_type);
  if (dtype == DType::u8)
    weights[fmt::format("int{}", packed_bits_)] += element_count(tensor.shape) * 8 / packed_bits_;
  else if (is_float(dtype) || (size_of(dtype) == 1 && dtype != DType::boolean))
    weights[weight_type_name(dtype)] += element_count(tensor.shape);
}

void add_declared_outputs(const GraphProto& proto, Graph& graph) {
  Elsewhere file;
  for (const ValueProto& output : proto.outputs) {
    if (!output.other_kind.empty()) fail("planish lacks {} as an input or output", output.other_kind);
    TensorType& type = file.results.emplace_back(TensorType{dtype_of(output.element_type)});
    for (const ValueProto::Axis& axis : output.shape.value_or(std::vector<ValueProto::Axis>(1)))
      type.shape.push_back(axis.length >= 0 ? Dim(axis.length) : Dim::unknown());
  }
  for (size_t index = 0; Value * result : graph.add_node(file, graph.inputs()))
    graph.add_output(std::string(proto.outputs[index++].name), result);
}

}  // namespace planish::onnx
