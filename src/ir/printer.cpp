#include <unordered_map>

#include "base/error.h"
#include "ir/graph.h"

namespace planish {
namespace {

struct AttributeText {
  std::string operator()(const auto& value) const { return fmt::format("{}", value); }
  std::string operator()(DType dtype) const { return std::string(name_of(dtype)); }
  std::string operator()(const Encoding& encoding) const { return encoding.text(); }
  std::string operator()(const std::vector<int64_t>& values) const { return shape_text(values); }
  std::string operator()(const Shape& shape) const { return text_of(shape); }
  std::string operator()(const Subgraph& body) const { return "{\n" + text_of(*body) + "}"; }
};

class ValueLabels {
 public:
  std::string operator()(const Value* value) {
    if (!value) return "_";
    if (!value->name.empty()) return value->name;
    return fmt::format("%{}", numbers_.emplace(value, numbers_.size()).first->second);
  }
  std::string declare(const Value* value) { return (*this)(value) + ": " + value->type.text(); }

 private:
  std::unordered_map<const Value*, size_t> numbers_;
};

void append_item(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

}  // namespace

std::string attributes_text(const Op& op) {
  std::string text;
  for (const auto& [key, value] : op.attributes()) append_item(text, key + "=" + std::visit(AttributeText{}, value));
  return text;
}

std::string text_of(const Graph& graph) {
  ValueLabels label;
  std::string text;
  for (const Value* input : graph.inputs()) text += "input " + label.declare(input) + "\n";
  for (const Value* constant : graph.constants()) text += "constant " + label.declare(constant) + "\n";
  for (const Node& node : graph.nodes()) {
    std::string results;
    std::string arguments;
    for (const Value* input : node.inputs) append_item(arguments, label(input));
    for (const Value* output : node.outputs) append_item(results, label.declare(output));
    if (const std::string attributes = attributes_text(node.op); !attributes.empty())
      append_item(arguments, attributes);
    text += fmt::format("{} = {}({})\n", results, node.op.name(), arguments);
  }
  for (const Output& output : graph.outputs())
    text += fmt::format("output {} = {}\n", output.name, label(output.value));
  return text;
}

}  // namespace planish
