#include "convert/onnx/export/messages.h"

#include <protozero/pbf_writer.hpp>

#include "convert/onnx/proto.h"

namespace planish::onnx {
namespace {

using protozero::pbf_writer;

// Unlike a nested writer, this keeps a message that is empty, such as a scalar's shape.
template <class Fill>
std::string field_of(uint32_t tag, const Fill& fill) {
  std::string message;
  pbf_writer inner(message);
  fill(inner, message);
  std::string field;
  pbf_writer(field).add_message(tag, message);
  return field;
}

std::string attribute_field(const std::string& name, const Setting& setting) {
  return field_of(5, [&](pbf_writer& out, std::string&) {
    constexpr std::array kKinds{2, 1, 3, 7, 5};
    out.add_string(1, name);
    out.add_int32(20, kKinds.at(setting.index()));
    if (const auto* integer = std::get_if<int64_t>(&setting)) out.add_int64(3, *integer);
    if (const auto* number = std::get_if<float>(&setting)) out.add_float(2, *number);
    if (const auto* text = std::get_if<std::string>(&setting)) out.add_string(4, *text);
    if (const auto* graph = std::get_if<EncodedGraph>(&setting)) out.add_message(6, graph->fields);
    if (const auto* list = std::get_if<std::vector<int64_t>>(&setting))
      for (const int64_t integer : *list) out.add_int64(8, integer);
  });
}

std::string tensor_description(const Initializer& initializer) {
  std::string fields;
  pbf_writer out(fields);
  for (const int64_t length : initializer.shape) out.add_int64(1, length);
  out.add_int64(2, element_type_of(initializer.dtype));
  out.add_string(8, initializer.name);
  return fields;
}

std::string entry_fields(uint32_t tag, const std::map<std::string, std::string>& entries) {
  std::string fields;
  for (const auto& entry : entries) {
    fields += field_of(tag, [&](pbf_writer& pair, std::string&) {
      pair.add_string(1, entry.first);
      pair.add_string(2, entry.second);
    });
  }
  return fields;
}

std::string opset_field(std::string_view domain, int64_t version) {
  return field_of(8, [&](pbf_writer& out, std::string&) {
    out.add_string(1, std::string(domain));
    out.add_int64(2, version);
  });
}

int64_t ir_version_of(int64_t opset) {
  static const std::map<int64_t, int64_t> since{{0, 8}, {19, 9}, {21, 10}, {23, 11}, {24, 12}, {25, 13}, {28, 14}};
  return std::prev(since.upper_bound(opset))->second;
}

}  // namespace

uint64_t Initializer::bytes() const { return ceil_div(element_count(shape) * stored_bits(dtype), 8); }

Tensor stored_form(const Tensor& tensor) {
  const int bits = stored_bits(tensor.dtype());
  if (bits >= 8) return tensor;
  Tensor packed(DType::u8, {ceil_div(tensor.size() * bits, 8)});
  auto* bytes = static_cast<uint8_t*>(packed.data());
  for (int64_t bit = 0; const uint8_t element : tensor.values<uint8_t>()) {
    bytes[bit / 8] |= (element & ((1 << bits) - 1)) << bit % 8;
    bit += bits;
  }
  return packed;
}

Settings cast_settings(DType to) {
  Settings settings{{"to", element_type_of(to)}};
  if (is_narrow(to) && is_float(to) && to != DType::f8e8m0 && to != DType::f4e2m1) settings["saturate"] = int64_t{0};
  return settings;
}

std::string value_field(ValueRole role, const std::string& name, DType dtype,
                        const std::vector<std::variant<int64_t, std::string>>& axes) {
  const std::string shape = field_of(2, [&](pbf_writer&, std::string& fields) {
    for (const auto& axis : axes) {
      fields += field_of(1, [&](pbf_writer& out, std::string&) {
        if (const auto* length = std::get_if<int64_t>(&axis))
          out.add_int64(1, *length);
        else if (!std::get<std::string>(axis).empty())
          out.add_string(2, std::get<std::string>(axis));
      });
    }
  });
  const std::string tensor_type = field_of(1, [&](pbf_writer& out, std::string& fields) {
    out.add_int64(1, element_type_of(dtype));
    fields += shape;
  });
  return field_of(static_cast<uint32_t>(role), [&](pbf_writer& out, std::string&) {
    out.add_string(1, name);
    out.add_message(2, tensor_type);
  });
}

std::string sequence_field(ValueRole role, const std::string& name, DType dtype) {
  const std::string tensor_type =
      field_of(1, [&](pbf_writer& out, std::string&) { out.add_int64(1, element_type_of(dtype)); });
  return field_of(static_cast<uint32_t>(role), [&](pbf_writer& out, std::string&) {
    out.add_string(1, name);
    out.add_message(2, field_of(4, [&](pbf_writer& sequence, std::string&) { sequence.add_message(1, tensor_type); }));
  });
}

std::string node_field(std::string_view type, const Names& inputs, const Names& outputs, const Settings& settings) {
  return field_of(1, [&](pbf_writer& out, std::string& fields) {
    for (const std::string& input : inputs) out.add_string(1, input);
    for (const std::string& output : outputs) out.add_string(2, output);
    out.add_string(3, outputs.at(0));
    if (type.starts_with(kMicrosoftDomain)) {
      out.add_string(7, std::string(kMicrosoftDomain));
      type.remove_prefix(kMicrosoftDomain.size() + 1);
    }
    out.add_string(4, type.data(), type.size());
    for (const auto& [name, setting] : settings) fields += attribute_field(name, setting);
  });
}

std::string field_head(uint32_t tag, uint64_t bytes) {
  std::string head;
  protozero::add_varint_to_buffer(&head, tag << 3 | static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&head, bytes);
  return head;
}

std::string graph_name_field(const std::string& name) { return field_head(2, name.size()) + name; }

std::string initializer_head(const Initializer& initializer) {
  const std::string fields = tensor_description(initializer) + field_head(9, initializer.bytes());
  return field_head(5, fields.size() + initializer.bytes()) + fields;
}

std::string external_initializer(const Initializer& initializer, const std::string& file, uint64_t offset) {
  const std::map<std::string, std::string> entries{
      {"location", file}, {"offset", std::to_string(offset)}, {"length", std::to_string(initializer.bytes())}};
  return field_of(5, [&](pbf_writer& out, std::string& fields) {
    fields += tensor_description(initializer);
    fields += entry_fields(13, entries);
    out.add_int32(14, 1);
  });
}

std::string model_head(int64_t opset, bool has_microsoft_operators, const std::map<std::string, std::string>& metadata,
                       uint64_t graph_bytes) {
  std::string fields;
  pbf_writer model(fields);
  model.add_int64(1, ir_version_of(opset));
  model.add_string(2, "planish");
  fields += opset_field("", opset);
  if (has_microsoft_operators) fields += opset_field(kMicrosoftDomain, 1);
  return fields + entry_fields(14, metadata) + field_head(7, graph_bytes);
}

}  // namespace planish::onnx
