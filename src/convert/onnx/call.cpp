#include "convert/onnx/call.h"

namespace planish::onnx {

Term Call::operator[](size_t input) const {
  if (!item(input)) fail("input {} is missing", input + 1);
  return builder.with(item(input).as_tensor());
}

const Item& Call::item(size_t input) const {
  if (input >= inputs_.size()) fail("input {} is missing", input + 1);
  return inputs_[input];
}

void Call::lacks_inputs_from(size_t first) const {
  for (size_t input = first; input < inputs_.size(); ++input)
    if (has(input)) fail("planish lacks its input {}", input + 1);
}

Term Call::list(size_t input, std::string_view attribute) {
  if (sets(attribute)) return builder.integers(integers(attribute));
  if (!has(input)) return builder;
  return indices(input).rank() == 0 ? indices(input).reshape({1}) : indices(input);
}

const AttributeProto* Call::find(std::string_view name) {
  asked_.insert(name);
  return node_.attribute(name);
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  if (!sets(name) && fallback) return *fallback;
  if (!sets(name) || find(name)->integers.size() != 1) fail("the attribute {} must be an integer", name);
  return find(name)->integers[0];
}

double Call::number(std::string_view name, double fallback) {
  if (!sets(name)) return fallback;
  if (find(name)->floats.size() != 1) fail("the attribute {} must be a float", name);
  return find(name)->floats[0];
}

std::string Call::text(std::string_view name, std::string_view fallback) {
  if (sets(name) && find(name)->texts.size() != 1) fail("the attribute {} must be a string", name);
  return std::string(sets(name) ? find(name)->texts[0] : fallback);
}

Index Call::integers(std::string_view name, const Index& fallback) {
  return sets(name) ? find(name)->integers : fallback;
}
std::vector<float> Call::numbers(std::string_view name) {
  return sets(name) ? find(name)->floats : std::vector<float>{};
}
std::vector<std::string_view> Call::texts(std::string_view name) {
  return sets(name) ? find(name)->texts : std::vector<std::string_view>{};
}

Tensor Call::tensor(std::string_view name) {
  if (!sets(name) || !find(name)->tensor) fail("the attribute {} must be a tensor", name);
  return tensors.read(parse_tensor(*find(name)->tensor));
}

Bytes Call::subgraph(std::string_view name) {
  if (!sets(name) || !find(name)->graph) fail("the attribute {} must be a graph", name);
  return *find(name)->graph;
}

DType Call::element_type(std::string_view name) {
  if (!sets(name) || !find(name)->element_type) fail("planish needs the attribute {} to be a tensor's type", name);
  return dtype_of(find(name)->element_type);
}

size_t Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string value = text(name, *choices.begin());
  const auto* found = std::ranges::find(choices, value);
  if (found == choices.end()) fail("planish lacks {}='{}'", name, value);
  return found - choices.begin();
}

void Call::require_all_asked() const {
  for (const AttributeProto& attribute : node_.attributes)
    if (!asked_.contains(attribute.name)) fail("planish lacks the attribute {}", attribute.name);
}

std::optional<DType> Call::widen_inputs() {
  std::optional<DType> first;
  for (Item& item : inputs_) {
    Value*& input = item.tensor;
    if (!input || (input->type.dtype != DType::f16 && input->type.dtype != DType::bf16)) continue;
    if (!first && (input == inputs_[0].tensor || (has(0) && !is_float(inputs_[0].tensor->type.dtype))))
      first = input->type.dtype;
    input = builder.with(input).cast(DType::f32).value;
  }
  return first;
}

}  // namespace planish::onnx
