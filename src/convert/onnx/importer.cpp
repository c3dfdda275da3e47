#include "convert/onnx/importer.h"

#include <sstream>

#include "convert/onnx/decoding.h"
#include "convert/onnx/dynamic_products.h"

namespace planish::onnx {
namespace {

// Functions that call functions can multiply a small file's nodes without bound.
constexpr int64_t kMaxNodes = 1'000'000;

NodeProto with_arguments(NodeProto node, const std::vector<AttributeProto>& arguments) {
  std::vector<AttributeProto> resolved;
  for (const AttributeProto& attribute : node.attributes) {
    const auto given = std::ranges::find(arguments, attribute.reference, &AttributeProto::name);
    if (attribute.reference.empty())
      resolved.push_back(attribute);
    else if (given != arguments.end())
      resolved.emplace_back(*given).name = attribute.name;
  }
  node.attributes = std::move(resolved);
  return node;
}

Item required(Scope& scope, std::string_view name) {
  Item value = scope.find(name);
  if (!value) fail("nothing makes the value '{}'", name);
  return value;
}

}  // namespace

Item captured(const Item& item, Body& body) {
  if (item.sequence) return item.sequence->captured_by(body);
  return item.tensor ? body.capture(item.tensor) : nullptr;
}

Item Scope::find(std::string_view name) {
  if (name.empty()) return {};
  if (const auto found = values.find(name); found != values.end()) return found->second;
  if (!outer) fail("nothing makes the value '{}' before it is used", name);
  return body ? values[name] = captured(outer->find(name), *body) : outer->find(name);
}

const std::map<std::string, Translator, std::less<>>& translators() {
  static const auto all = [] {
    std::map<std::string, Translator, std::less<>> table;
    const auto add = [&](const std::string& domain, const std::vector<Translator>& list) {
      for (const Translator& translator : list) {
        std::istringstream names{std::string(translator.operators)};
        for (std::string name; names >> name;) PLANISH_CHECK(table.emplace(domain + name, translator).second);
      }
    };
    for (const auto list : {arithmetic_translators, attention_translators, indexing_translators, layer_translators,
                            product_translators, quantization_translators, recurrent_translators, reduction_translators,
                            shape_translators, spatial_translators})
      add("", list());
    for (const auto list :
         {microsoft_attention_translators, microsoft_layer_translators, microsoft_quantization_translators})
      add("com.microsoft.", list());
    return table;
  }();
  return all;
}

const std::map<std::string, StructureTranslator, std::less<>>& structure_translators() {
  static const auto all = [] {
    auto table = control_flow_translators();
    table.merge(sequence_translators());
    return table;
  }();
  return all;
}

void Importer::bind(std::string_view name, Item item, Scope& scope) const {
  if (hook_ && scope.depth == 0 && item.tensor) item = hook_(scope.graph, name, item.tensor);
  scope.values[name] = std::move(item);
}

void Importer::add_initializers(const GraphProto& graph, Scope& scope) {
  for (const Bytes message : graph.initializers) {
    const TensorProto tensor = parse_tensor(message);
    bind(tensor.name, scope.graph.add_constant(std::string(tensor.name), make_plain_constant(tensors_.read(tensor))),
         scope);
  }
}

Items Importer::add_body(const GraphProto& graph, Scope& scope) {
  const std::vector<NodeProto> joined = with_dynamic_products(graph);
  add_nodes(joined.empty() ? graph.nodes : joined, scope);
  Items outputs;
  for (const ValueProto& output : graph.outputs) outputs.push_back(required(scope, output.name));
  if (scope.body || !scope.outer) is_quantized_ |= decode_weights(scope.graph, tensors_);
  return outputs;
}

Items Importer::add_subgraph(Bytes message, const Items& inputs, Scope scope) {
  const GraphProto graph = parse_graph(message);
  if (graph.inputs.size() != inputs.size())
    fail("its graph has {} inputs instead of {}", graph.inputs.size(), inputs.size());
  add_initializers(graph, scope);
  for (size_t index = 0; index < inputs.size(); ++index) scope.values[graph.inputs[index].name] = inputs[index];
  return add_body(graph, scope);
}

void Importer::add_nodes(const std::vector<NodeProto>& nodes, Scope& scope) {
  if (scope.depth > kMaxNesting) fail("graphs and functions are nested more than {} deep", kMaxNesting);
  for (const NodeProto& node : nodes) {
    check_interrupt();
    if (++translated_ > kMaxNodes) fail("the model has more than {} nodes", kMaxNodes);
    Items results;
    try {
      results = scope.arguments ? translate(with_arguments(node, *scope.arguments), scope) : translate(node, scope);
      results.resize(node.outputs.size());
      for (size_t index = 0; index < results.size(); ++index)
        if (!results[index] && !node.outputs[index].empty()) fail("planish lacks its output {}", index + 1);
    } catch (const Error& error) {
      fail("{} '{}': {}", node.full_type(), node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name,
           error.what());
    }
    for (size_t index = 0; index < results.size(); ++index) {
      if (node.outputs[index].empty()) continue;
      if (Value* tensor = results[index].tensor; tensor && tensor->name.empty()) tensor->name = node.outputs[index];
      bind(node.outputs[index], results[index], scope);
    }
  }
}

Items Importer::call_function(const FunctionProto& function, const NodeProto& call, const Items& inputs, Scope& scope) {
  std::vector<AttributeProto> arguments = call.attributes;
  arguments.insert(arguments.end(), function.signature.attributes.begin(), function.signature.attributes.end());
  Scope inner{.graph = scope.graph,
              .opset = function.opset ? function.opset : scope.opset,
              .depth = scope.depth + 1,
              .arguments = &arguments};
  for (size_t index = 0; index < function.signature.inputs.size(); ++index)
    inner.values[function.signature.inputs[index]] = index < inputs.size() ? inputs[index] : Item();
  add_nodes(function.nodes, inner);
  Items outputs;
  for (const std::string_view name : function.signature.outputs) outputs.push_back(inner.find(name));
  return outputs;
}

Items Importer::translate(const NodeProto& node, Scope& scope) {
  Items inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(scope.find(name));
  if (const auto function = model_.functions.find(function_key(node)); function != model_.functions.end())
    return call_function(function->second, node, inputs, scope);

  Call call(scope.graph, node, inputs, scope.opset, tensors_);
  Items outputs;
  const std::string type = node.full_type();
  is_quantized_ |= node.type == "DequantizeLinear" || node.type == "MatMulNBits" ||
                   node.type == "GatherBlockQuantized" || node.type == "DynamicQuantizeMatMul";
  if (structure_translators().contains(type)) {
    outputs = structure_translators().at(type)(call, *this, scope);
  } else {
    require(translators().contains(type), "planish lacks this operator");
    for (const Item& input : inputs)
      if (input) input.as_tensor();
    const Translator& translator = translators().at(type);
    const std::optional<DType> narrow = translator.precision == Translator::in_f32 ? call.widen_inputs() : std::nullopt;
    for (const Term& result : translator.translate(call))
      outputs.emplace_back(narrow && result.value && result.dtype() == DType::f32 ? result.cast(*narrow).value
                                                                                  : result.value);
  }
  call.require_all_asked();
  if (scope.depth == 0) grids_.follow(scope.graph, node, inputs, outputs);
  return outputs;
}

}  // namespace planish::onnx
