#include "convert/graph_json.h"

#include <unordered_map>

#include "base/error.h"
#include "base/json.h"
#include "ops/registry.h"

namespace planish {
namespace {

struct AttributeWriter {
  Json operator()(const auto& value) const { return value; }
  Json operator()(DType dtype) const { return name_of(dtype); }
  Json operator()(const Encoding& encoding) const { return encoding.text(); }
  Json operator()(const Subgraph&) const { fail("a .planish file cannot hold loops or branches."); }
  Json operator()(const Shape& shape) const {
    Json dims = Json::array();
    for (const Dim& dim : shape) dims.push_back(dim.text());
    return dims;
  }
};

struct AttributeReader {
  const Json& json;

  void operator()(auto& value) const { json.get_to(value); }
  void operator()(DType& dtype) const {
    const std::optional<DType> parsed = parse_dtype(json.get<std::string>());
    if (!parsed) fail("unknown dtype {}", json_text(json));
    dtype = *parsed;
  }
  void operator()(Encoding& encoding) const { encoding = Encoding::parse(json.get<std::string>()); }
  void operator()(Subgraph&) const { fail("it holds a loop or a branch, which needs a newer planish"); }
  void operator()(Shape& shape) const {
    shape.clear();
    for (const Json& dim : json) shape.push_back(Dim::parse(dim.get<std::string>()));
  }
};

Op read_operator(const Json& node) {
  const auto name = node.at("op").get<std::string>();
  const auto known = std::ranges::find(stored_operators(), name, &Op::name);
  if (known == stored_operators().end() || node.at("version") != known->traits().version)
    fail("it uses version {} of the operator {}, which needs a newer planish", json_text(node.at("version")), name);
  Attributes attributes = known->attributes();
  for (const auto& [key, value] : node.at("attributes").items()) {
    if (!attributes.contains(key)) fail("it gives {} the attribute {}, which needs a newer planish", name, key);
    std::visit(AttributeReader{value}, attributes[key]);
  }
  return known->with(attributes);
}

}  // namespace

Json graph_to_json(const Graph& graph) {
  Json json{
      {"inputs", Json::array()}, {"constants", Json::array()}, {"nodes", Json::array()}, {"outputs", Json::array()}};
  std::unordered_map<const Value*, size_t> numbers;
  const auto declare = [&](const Value* value) {
    numbers.emplace(value, numbers.size());
    return value->name;
  };
  const AttributeWriter write;
  for (const Value* input : graph.inputs())
    json["inputs"].push_back(
        {{"name", declare(input)}, {"dtype", write(input->type.dtype)}, {"shape", write(input->shape())}});
  for (const Value* value : graph.constants())
    json["constants"].push_back(
        {{"name", declare(value)}, {"shape", value->constant->shape()}, {"encoding", write(value->type.encoding)}});
  for (const Node& node : graph.nodes()) {
    Json entry{{"op", node.op.name()}, {"version", node.op.traits().version}, {"attributes", Json::object()}};
    for (const auto& [key, value] : node.op.attributes()) entry["attributes"][key] = std::visit(write, value);
    for (const Value* input : node.inputs) entry["inputs"].push_back(input ? Json(numbers.at(input)) : Json());
    for (const Value* output : node.outputs) entry["outputs"].push_back(declare(output));
    json["nodes"].push_back(std::move(entry));
  }
  for (const Output& output : graph.outputs())
    json["outputs"].push_back({{"name", output.name}, {"value", numbers.at(output.value)}});
  return json;
}

Graph graph_from_json(const Json& json, const ConstantReader& read_constant) {
  Graph graph;
  Values values;
  const auto value_at = [&](const Json& number) {
    if (!number.is_number_unsigned() || number.get<size_t>() >= values.size())
      fail("a node reads a value that does not exist");
    return values[number.get<size_t>()];
  };
  for (const Json& input : json.at("inputs")) {
    TensorType type;
    AttributeReader{input.at("dtype")}(type.dtype);
    AttributeReader{input.at("shape")}(type.shape);
    values.push_back(graph.add_input(input.at("name"), type));
  }
  for (const Json& constant : json.at("constants")) {
    const std::string name = constant.at("name");
    const Encoding encoding = Encoding::parse(constant.at("encoding").get<std::string>());
    values.push_back(graph.add_constant(
        name, read_constant(values.size() - graph.inputs().size(), name, constant.at("shape"), encoding)));
  }
  for (const Json& node : json.at("nodes")) {
    Values operands;
    for (const Json& number : node.at("inputs")) operands.push_back(number.is_null() ? nullptr : value_at(number));
    const Values results = graph.add_node(read_operator(node), std::move(operands));
    for (size_t index = 0; index < results.size(); ++index) results[index]->name = node.at("outputs").at(index);
    values.insert(values.end(), results.begin(), results.end());
  }
  for (const Json& output : json.at("outputs")) graph.add_output(output.at("name"), value_at(output.at("value")));
  return graph;
}

}  // namespace planish
