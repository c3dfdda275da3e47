#include "convert/onnx/document.h"

#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "convert/onnx/export/export.h"
#include "convert/onnx/export/model_file.h"

namespace planish::onnx {
namespace {

// Calls `visit(tag, the whole field)`. The message has been parsed before.
template <class Visit>
void for_each_whole_field(Bytes message, const Visit& visit) {
  protozero::pbf_reader reader(message.data(), message.size());
  for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
    const uint32_t tag = reader.tag();
    reader.skip();
    visit(tag, Bytes(start, reader.data().data()));
  }
}

std::string rewired_node(Bytes field, const Document::Wiring& wiring) {
  std::string fields;
  for (const std::string& input : wiring.inputs) fields += field_head(1, input.size()) + input;
  for (const std::string& output : wiring.outputs) fields += field_head(2, output.size()) + output;
  protozero::pbf_reader reader(field.data(), field.size());
  reader.next();
  const protozero::data_view node = reader.get_view();
  for_each_whole_field({node.data(), node.size()}, [&](uint32_t tag, Bytes part) { fields += tag > 2 ? part : ""; });
  return field_head(1, fields.size()) + fields;
}

// Copies messages with the external data of their tensors inside, since the source's data files stay behind.
class DataEmbedder {
 public:
  enum Kind : uint8_t { model, function, graph, node, attribute, tensor };

  DataEmbedder(TensorReader& tensors, uint64_t room) : tensors_(tensors), room_(room) {}
  uint64_t room() const { return room_; }

  std::string copy(Bytes message, Kind kind, int depth = 0) {
    static const std::map<std::pair<Kind, uint32_t>, Kind> parts{
        {{model, 25}, function}, {{function, 7}, node},  {{function, 11}, attribute}, {{graph, 1}, node},
        {{graph, 5}, tensor},    {{node, 5}, attribute}, {{attribute, 5}, tensor},    {{attribute, 6}, graph}};
    if (kind == tensor) return copy_tensor(message);
    if (depth > kMaxNesting + 1) fail("graphs are nested more than {} deep", kMaxNesting);
    // The bodies in a function that is never called have not been checked yet.
    if (kind == graph && depth > 0) parse_graph(message);
    std::string fields;
    for_each_whole_field(message, [&](uint32_t tag, Bytes field) {
      const auto part = parts.find({kind, tag});
      protozero::pbf_reader reader(field.data(), field.size());
      reader.next();
      if (part == parts.end() || reader.wire_type() != protozero::pbf_wire_type::length_delimited)
        return void(fields += field);
      const protozero::data_view view = reader.get_view();
      const std::string inner = copy({view.data(), view.size()}, part->second, depth + (part->second == graph));
      fields.append(field_head(tag, inner.size())).append(inner);
    });
    return fields;
  }

 private:
  std::string copy_tensor(Bytes message) {
    const TensorProto proto = parse_tensor(message);
    if (!proto.is_external) return std::string(message);
    const Tensor elements = stored_form(tensors_.read(proto));
    if (elements.bytes() > room_)
      fail(
          "the external data of Constant nodes and subgraphs, such as '{}', does not fit into one ONNX file. Make "
          "them initializers of the main graph.",
          proto.name);
    room_ -= elements.bytes();
    std::string fields;
    for_each_whole_field(message, [&](uint32_t tag, Bytes field) { fields += tag == 13 || tag == 14 ? "" : field; });
    fields += field_head(9, elements.bytes());
    fields += Bytes(static_cast<const char*>(elements.data()), elements.bytes());
    return fields;
  }

  TensorReader& tensors_;
  uint64_t room_;
};

}  // namespace

Document::Document(const Path& path)
    : tensors_(path, nullptr), model_(parse_model(tensors_.model_bytes())), graph_(parse_graph(*model_.graph)) {
  for (const Bytes message : graph_.initializers) constants_[parse_tensor(message).name] = message;
  for (const NodeProto& node : graph_.nodes)
    if (const AttributeProto* value = node.attribute("value");
        node.type == "Constant" && value && value->tensor && !node.outputs.empty())
      constants_[node.outputs[0]] = *value->tensor;
}

std::optional<Tensor> Document::constant(std::string_view name) {
  const std::optional<TensorProto> proto = description(name);
  return proto ? std::optional(tensors_.read(*proto)) : std::nullopt;
}

std::optional<TensorProto> Document::description(std::string_view name) const {
  const auto found = constants_.find(name);
  return found == constants_.end() ? std::nullopt : std::optional(parse_tensor(found->second));
}

std::set<std::string_view> Document::replaced_or_unread(const Edits& edits) const {
  std::set<std::string_view> gone;
  std::set<std::string_view> read;
  bool has_bodies = false;  // which may read any of them
  for (size_t place = 0; const NodeProto& node : graph_.nodes) {
    const auto edit = edits.nodes.find(place++);
    if (edit == edits.nodes.end()) read.insert(node.inputs.begin(), node.inputs.end());
    if (edit != edits.nodes.end()) read.insert(edit->second.inputs.begin(), edit->second.inputs.end());
    gone.insert(node.inputs.begin(), node.inputs.end());
    has_bodies |= std::ranges::any_of(node.attributes, [](const AttributeProto& one) { return one.graph.has_value(); });
  }
  for (const ValueProto& output : graph_.outputs) read.insert(output.name);
  std::erase_if(gone,
                [&](std::string_view name) { return has_bodies || read.contains(name) || !constants_.contains(name); });
  for (const auto& entry : edits.constants) gone.insert(entry.first);
  return gone;
}

uint64_t Document::write(const Edits& edits, const Path& path) {
  const std::set<std::string_view> gone = replaced_or_unread(edits);
  std::string fields;
  size_t nodes = 0;
  size_t inputs = 0;
  for_each_whole_field(*model_.graph, [&](uint32_t tag, Bytes field) {
    if (tag == 5 || (tag == 11 && gone.contains(graph_.inputs[inputs++].name))) return;
    if (tag != 1) return void(fields += field);
    const NodeProto& node = graph_.nodes[nodes];
    const auto edit = edits.nodes.find(nodes++);
    if (edit != edits.nodes.end())
      fields += edit->second.outputs.empty() ? "" : rewired_node(field, edit->second);
    else if (node.outputs.size() != 1 || !gone.contains(node.outputs[0]))
      fields += field;
  });

  std::vector<Initializer> initializers;
  const auto add = [&](std::string_view name, const Tensor& tensor) {
    initializers.push_back({std::string(name), tensor.dtype(), tensor.shape(), [tensor] { return tensor; }});
  };
  for (const Bytes message : graph_.initializers)
    if (const TensorProto tensor = parse_tensor(message); !gone.contains(tensor.name))
      add(tensor.name, tensors_.read(tensor));
  for (const auto& [name, tensor] : edits.constants) add(name, tensor);

  std::string others;
  for_each_whole_field(tensors_.model_bytes(), [&](uint32_t tag, Bytes field) { others += tag == 7 ? "" : field; });
  DataEmbedder embedder(tensors_, OnnxExportOptions{}.max_embedded_bytes);
  fields = embedder.copy(fields, DataEmbedder::graph);
  others = embedder.copy(others, DataEmbedder::model);
  const auto head = [&](uint64_t graph_bytes) { return others + field_head(7, graph_bytes); };
  return write_model_file(head, fields, initializers, path, embedder.room());
}

}  // namespace planish::onnx
