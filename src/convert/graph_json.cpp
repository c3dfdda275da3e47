#include "convert/graph_json.h"

#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"
#include "ops/registry.h"

namespace planish {
namespace {

class GraphWriter {
 public:
  explicit GraphWriter(Values& stored) : stored_(stored) {}

  Json operator()(const auto& value) { return value; }
  Json operator()(float value) { return std::isfinite(value) ? Json(value) : Json(fmt::to_string(value)); }
  Json operator()(DType dtype) { return name_of(dtype); }
  Json operator()(const Encoding& encoding) { return encoding.text(); }
  Json operator()(const Subgraph& body) { return write(*body); }
  Json operator()(const Shape& shape) {
    Json dims = Json::array();
    for (const Dim& dim : shape) {
      if (!dim.has_unknown())
        dims.push_back(dim.text());
      else  // renumbered, so that equal graphs give equal files
        dims.push_back(fmt::format("?{}", unknowns_.emplace(dim.text(), unknowns_.size()).first->second));
    }
    return dims;
  }

  Json write(const Graph& graph) {
    Json json{
        {"inputs", Json::array()}, {"constants", Json::array()}, {"nodes", Json::array()}, {"outputs", Json::array()}};
    std::unordered_map<const Value*, size_t> numbers;
    const auto declare = [&](const Value* value) {
      numbers.emplace(value, numbers.size());
      return value->name;
    };
    for (const Value* input : graph.inputs())
      json["inputs"].push_back(
          {{"name", declare(input)}, {"dtype", (*this)(input->type.dtype)}, {"shape", (*this)(input->shape())}});
    for (Value* value : graph.constants())
      json["constants"].emplace_back(write_constant(value))["name"] = declare(value);
    for (const Node& node : graph.nodes()) {
      if (!stored_operator(node.op.name())) fail("a .planish file cannot hold the operator {}.", node.op.name());
      Json entry{{"op", node.op.name()}, {"version", node.op.traits().version}, {"attributes", Json::object()}};
      for (const auto& [key, value] : node.op.attributes()) entry["attributes"][key] = std::visit(*this, value);
      for (const Value* input : node.inputs) entry["inputs"].push_back(input ? Json(numbers.at(input)) : Json());
      for (const Value* output : node.outputs) entry["outputs"].push_back(declare(output));
      json["nodes"].push_back(std::move(entry));
    }
    for (const Output& output : graph.outputs())
      json["outputs"].push_back({{"name", output.name}, {"value", numbers.at(output.value)}});
    return json;
  }

 private:
  Json write_constant(Value* value) {
    const auto [place, is_new] = places_.emplace(value->constant.get(), stored_.size());
    if (!is_new) return {{"same_as", place->second}};
    stored_.push_back(value);
    Json json{{"shape", value->constant->shape()}, {"encoding", value->type.encoding.text()}};
    if (is_narrow(value->type.dtype)) json["dtype"] = name_of(value->type.dtype);
    return json;
  }

  Values& stored_;
  std::unordered_map<const EncodedTensor*, size_t> places_;
  std::map<std::string, size_t> unknowns_;
};

class GraphReader {
 public:
  explicit GraphReader(const std::function<Constant(const StoredConstant&)>& read) : read_constant_(read) {}

  Graph read(const Json& json) {
    Graph graph;
    Values values;
    const auto value_at = [&](const Json& number) {
      if (!number.is_number_unsigned() || number.get<size_t>() >= values.size())
        fail("a node reads a value that does not exist");
      return values[number.get<size_t>()];
    };
    for (const Json& input : json.at("inputs")) {
      TensorType type;
      read(input.at("dtype"), type.dtype);
      read(input.at("shape"), type.shape);
      values.push_back(graph.add_input(input.at("name"), type));
    }
    for (const Json& constant : json.at("constants"))
      values.push_back(graph.add_constant(constant.at("name"), constant_of(constant)));
    for (const Json& node : json.at("nodes")) {
      const Op op = operator_of(node);
      Values operands;
      for (const Json& number : node.at("inputs")) {
        const bool may_be_absent = std::ssize(operands) < op.traits().required + op.traits().optional;
        operands.push_back(number.is_null() && may_be_absent ? nullptr : value_at(number));
      }
      const Values results = graph.add_node(op, std::move(operands));
      for (size_t index = 0; index < results.size(); ++index) results[index]->name = node.at("outputs").at(index);
      values.insert(values.end(), results.begin(), results.end());
    }
    for (const Json& output : json.at("outputs")) graph.add_output(output.at("name"), value_at(output.at("value")));
    return graph;
  }

 private:
  void read(const Json& json, auto& value) { json.get_to(value); }
  void read(const Json& json, float& value) {
    value = json.is_string() ? std::stof(json.get<std::string>()) : json.get<float>();
  }
  void read(const Json& json, DType& dtype) {
    const std::optional<DType> parsed = parse_dtype(json.get<std::string>());
    if (!parsed) fail("unknown dtype {}", json_text(json));
    dtype = *parsed;
  }
  void read(const Json& json, Encoding& encoding) { encoding = Encoding::parse(json.get<std::string>()); }
  void read(const Json& json, Subgraph& body) { body = std::make_shared<const Graph>(read(json)); }
  void read(const Json& json, Shape& shape) {
    shape.clear();
    for (const std::string& dim : json.get<std::vector<std::string>>())
      shape.push_back(dim.starts_with('?') ? unknowns_.emplace(dim, Dim::unknown()).first->second : Dim::parse(dim));
  }

  Constant constant_of(const Json& json) {
    if (json.contains("same_as")) return constants_.at(json["same_as"].get<size_t>());
    StoredConstant stored{constants_.size(), json.at("name"), json.at("shape")};
    read(json.at("encoding"), stored.encoding);
    if (json.contains("dtype")) read(json["dtype"], stored.narrow_dtype.emplace());
    return constants_.emplace_back(read_constant_(stored));
  }

  Op operator_of(const Json& node) {
    const auto name = node.at("op").get<std::string>();
    const std::optional<Op> known = stored_operator(name);
    if (!known || node.at("version") != known->traits().version)
      fail("it uses version {} of the operator {}, which needs a newer planish", json_text(node.at("version")), name);
    Attributes attributes = known->attributes();
    const Json& given = node.at("attributes");
    for (const auto& entry : given.items())
      if (!attributes.contains(entry.key()))
        fail("it gives {} the attribute {}, which needs a newer planish", name, entry.key());
    for (auto& entry : attributes)
      if (given.contains(entry.first) || std::holds_alternative<Subgraph>(entry.second))
        std::visit([&](auto& field) { read(given.at(entry.first), field); }, entry.second);
    return known->with(attributes);
  }

  const std::function<Constant(const StoredConstant&)>& read_constant_;
  std::vector<Constant> constants_;
  std::map<std::string, Dim> unknowns_;
};

}  // namespace

Json graph_to_json(const Graph& graph, Values& stored) { return GraphWriter(stored).write(graph); }

Graph graph_from_json(const Json& json, const std::function<Constant(const StoredConstant&)>& read_constant) {
  return GraphReader(read_constant).read(json);
}

}  // namespace planish
