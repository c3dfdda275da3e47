#include "convert/onnx/proto.h"

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"

namespace planish::onnx {
namespace {

[[noreturn]] void fail_message() { fail("it is cut short, damaged or not ONNX. Fetch or export it again."); }

// A field of any wire type, so that a damaged file cannot make the reader misread one as another.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : tag(reader.tag()) {
    using enum protozero::pbf_wire_type;
    const char* start = reader.data().data();
    is_varint_ = reader.wire_type() == varint;
    if (is_varint_) {
      number_ = reader.get_int64();
    } else if (reader.wire_type() == length_delimited) {
      const protozero::data_view view = reader.get_view();
      bytes_ = {view.data(), view.size()};
    } else {
      reader.skip();
      bytes_ = {start, reader.data().data()};
    }
  }

  int64_t integer() const {
    if (!is_varint_) fail_message();
    return number_;
  }
  Bytes bytes() const {
    if (is_varint_) fail_message();
    return bytes_;
  }

  void append_to(std::vector<int64_t>& list) const {
    if (is_varint_) return list.push_back(number_);
    for (const char *next = bytes_.data(), *end = next + bytes_.size(); next != end;)
      list.push_back(static_cast<int64_t>(protozero::decode_varint(&next, end)));
  }
  void append_to(std::vector<float>& list) const {
    for (size_t offset = 0; offset + sizeof(float) <= bytes().size(); offset += sizeof(float))
      std::memcpy(&list.emplace_back(), &bytes_[offset], sizeof(float));
  }

  uint32_t tag;

 private:
  bool is_varint_ = false;
  int64_t number_ = 0;
  Bytes bytes_;
};

template <class Visit>
void for_each_field(Bytes message, const Visit& visit) {
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) visit(Field(reader));
  } catch (const protozero::exception&) {
    fail_message();
  }
}

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void read_entry(Bytes message, std::map<std::string_view, std::string_view>& entries) {
  std::array<std::string_view, 2> entry;
  for_each_field(message, [&](const Field& part) {
    if (part.tag <= entry.size()) entry[part.tag - 1] = part.bytes();
  });
  entries[entry[0]] = entry[1];
}

void read_opset(Bytes message, int64_t& opset) {
  std::string_view domain;
  int64_t version = 0;
  for_each_field(message, [&](const Field& field) {
    if (field.tag == 1) domain = plain_domain(field.bytes());
    if (field.tag == 2) version = field.integer();
  });
  if (domain.empty()) opset = version;
}

std::vector<ValueProto::Axis> parse_shape(Bytes message) {
  std::vector<ValueProto::Axis> shape;
  for_each_field(message, [&](const Field& axis) {
    if (axis.tag != 1) return;
    shape.emplace_back();
    for_each_field(axis.bytes(), [&](const Field& field) {
      if (field.tag == 1) shape.back().length = field.integer();
      if (field.tag == 2) shape.back().name = field.bytes();
    });
  });
  return shape;
}

void read_type(Bytes message, ValueProto& value) {
  for_each_field(message, [&](const Field& kind) {
    if (kind.tag == 4) value.other_kind = "a sequence";
    if (kind.tag == 5) value.other_kind = "a map";
    if (kind.tag == 8) value.other_kind = "a sparse tensor";
    if (kind.tag == 9) value.other_kind = "an optional";
    if (kind.tag != 1) return;
    for_each_field(kind.bytes(), [&](const Field& field) {
      if (field.tag == 1) value.element_type = field.integer();
      if (field.tag == 2) value.shape = parse_shape(field.bytes());
    });
  });
}

ValueProto parse_value(Bytes message) {
  ValueProto value;
  for_each_field(message, [&](const Field& field) {
    if (field.tag == 1) value.name = field.bytes();
    if (field.tag == 2) read_type(field.bytes(), value);
  });
  return value;
}

int64_t element_type_in(Bytes type) {
  ValueProto value;
  read_type(type, value);
  for_each_field(type, [&](const Field& kind) {
    if (kind.tag == 9) for_each_field(kind.bytes(), [&](const Field& held) { read_type(held.bytes(), value); });
  });
  return value.element_type;
}

AttributeProto parse_attribute(Bytes message) {
  enum Kind { kFloat = 1, kInteger, kText };
  AttributeProto attribute;
  int64_t kind = 0;
  for_each_field(message, [&](const Field& field) {
    if (field.tag == 1) attribute.name = field.bytes();
    if (field.tag == 2 || field.tag == 7) field.append_to(attribute.floats);
    if (field.tag == 3 || field.tag == 8) field.append_to(attribute.integers);
    if (field.tag == 4 || field.tag == 9) attribute.texts.push_back(field.bytes());
    if (field.tag == 5) attribute.tensor = field.bytes();
    if (field.tag == 6) attribute.graph = field.bytes();
    if (field.tag == 14) attribute.element_type = element_type_in(field.bytes());
    if (field.tag == 20) kind = field.integer();
    if (field.tag == 21) attribute.reference = field.bytes();
  });
  // Some writers leave out a value that is zero.
  if (kind == kFloat) attribute.floats.resize(1);
  if (kind == kInteger) attribute.integers.resize(1);
  if (kind == kText) attribute.texts.resize(1);
  return attribute;
}

NodeProto parse_node(Bytes message) {
  NodeProto node;
  for_each_field(message, [&](const Field& field) {
    if (field.tag == 1) node.inputs.push_back(field.bytes());
    if (field.tag == 2) node.outputs.push_back(field.bytes());
    if (field.tag == 3) node.name = field.bytes();
    if (field.tag == 4) node.type = field.bytes();
    if (field.tag == 5) node.attributes.push_back(parse_attribute(field.bytes()));
    if (field.tag == 7) node.domain = plain_domain(field.bytes());
    if (field.tag == 8) node.overload = field.bytes();
  });
  return node;
}

FunctionProto parse_function(Bytes message) {
  FunctionProto function;
  NodeProto& signature = function.signature;
  for_each_field(message, [&](const Field& field) {
    if (field.tag == 1) signature.type = field.bytes();
    if (field.tag == 4) signature.inputs.push_back(field.bytes());
    if (field.tag == 5) signature.outputs.push_back(field.bytes());
    if (field.tag == 7) function.nodes.push_back(parse_node(field.bytes()));
    if (field.tag == 9) read_opset(field.bytes(), function.opset);
    if (field.tag == 10) signature.domain = plain_domain(field.bytes());
    if (field.tag == 11) signature.attributes.push_back(parse_attribute(field.bytes()));
    if (field.tag == 13) signature.overload = field.bytes();
  });
  return function;
}

const std::map<int64_t, DType>& element_types() {
  using enum DType;
  static const std::map<int64_t, DType> known{
      {1, f32},   {2, u8},        {3, i8},          {4, u16},     {5, i16},         {6, i32},
      {7, i64},   {9, boolean},   {10, f16},        {11, f64},    {12, u32},        {13, u64},
      {16, bf16}, {17, f8e4m3fn}, {18, f8e4m3fnuz}, {19, f8e5m2}, {20, f8e5m2fnuz}, {21, u4},
      {22, i4},   {23, f4e2m1},   {24, f8e8m0},     {25, u2},     {26, i2}};
  return known;
}

}  // namespace

std::string NodeProto::full_type() const { return fmt::format("{}{}{}", domain, domain.empty() ? "" : ".", type); }

std::string function_key(const NodeProto& call) { return fmt::format("{}:{}", call.full_type(), call.overload); }

const AttributeProto* NodeProto::attribute(std::string_view key) const {
  const auto found = std::ranges::find(attributes, key, &AttributeProto::name);
  return found == attributes.end() ? nullptr : &*found;
}

int64_t NodeProto::integer(std::string_view key, int64_t fallback) const {
  const AttributeProto* found = attribute(key);
  return found && !found->integers.empty() ? found->integers[0] : fallback;
}

ModelProto parse_model(Bytes message) {
  ModelProto model;
  for_each_field(message, [&](const Field& field) {
    if (field.tag == 7) model.graph = field.bytes();
    if (field.tag == 8) read_opset(field.bytes(), model.opset);
    if (field.tag == 14) read_entry(field.bytes(), model.metadata);
    if (field.tag != 25) return;
    FunctionProto function = parse_function(field.bytes());
    const std::string key = function_key(function.signature);
    model.functions[key] = std::move(function);
  });
  if (!model.graph) fail_message();
  return model;
}

GraphProto parse_graph(Bytes message) {
  GraphProto graph;
  for_each_field(message, [&](const Field& field) {
    if (field.tag == 1) graph.nodes.push_back(parse_node(field.bytes()));
    if (field.tag == 5) graph.initializers.push_back(field.bytes());
    if (field.tag == 11) graph.inputs.push_back(parse_value(field.bytes()));
    if (field.tag == 12) graph.outputs.push_back(parse_value(field.bytes()));
    if (field.tag == 15) graph.has_sparse_initializers = true;
  });
  return graph;
}

TensorProto parse_tensor(Bytes message) {
  TensorProto tensor;
  for_each_field(message, [&](const Field& field) {
    if (field.tag == 1) field.append_to(tensor.shape);
    if (field.tag == 2) tensor.element_type = field.integer();
    if (field.tag == 4 || field.tag == 10) tensor.fixed_width += field.bytes();
    if (field.tag == 5 || field.tag == 7 || field.tag == 11) field.append_to(tensor.varints);
    if (field.tag == 8) tensor.name = field.bytes();
    if (field.tag == 9) tensor.raw = field.bytes();
    if (field.tag == 14) tensor.is_external = field.integer() != 0;
    if (field.tag == 13) read_entry(field.bytes(), tensor.external);
  });
  return tensor;
}

bool has_dtype(int64_t element_type) { return element_types().contains(element_type); }

DType dtype_of(int64_t element_type) {
  const auto& known = element_types();
  if (known.contains(element_type)) return known.at(element_type);
  if (element_type == 8) fail("planish lacks strings");
  if (element_type == 14 || element_type == 15) fail("planish lacks complex numbers");
  fail("planish lacks the element type {}", element_type);
}

int64_t element_type_of(DType dtype) {
  return std::ranges::find_if(element_types(), [&](const auto& entry) { return entry.second == dtype; })->first;
}

int stored_bits(DType dtype) {
  if (dtype == DType::i2 || dtype == DType::u2) return 2;
  return dtype == DType::i4 || dtype == DType::u4 || dtype == DType::f4e2m1 ? 4 : 8 * static_cast<int>(size_of(dtype));
}

}  // namespace planish::onnx
