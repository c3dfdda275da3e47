#include "convert/onnx/import.h"

#include <fmt/ranges.h>

#include "compiler/recognize.h"
#include "convert/onnx/importer.h"
#include "convert/planish_file.h"

namespace planish {
namespace {

constexpr int64_t kOldestOpset = 7;

// Everything that can be seen to be lacking without translating, so that one message lists it all.
class Lacks {
 public:
  explicit Lacks(const onnx::ModelProto& model) : model_(model) {}

  void search(const onnx::GraphProto& graph, int depth = 0) {
    if (depth > onnx::kMaxNesting) fail("graphs are nested more than {} deep", onnx::kMaxNesting);
    if (graph.has_sparse_initializers) found.insert("sparse initializers");
    for (const auto* values : {&graph.inputs, &graph.outputs})
      for (const onnx::ValueProto& value : *values)
        if (depth == 0 && !value.other_kind.empty())
          found.insert(fmt::format("{} as an input or output", value.other_kind));
    search(graph.nodes, depth);
  }

  std::set<std::string> found;

 private:
  void search(const std::vector<onnx::NodeProto>& nodes, int depth) {
    for (const onnx::NodeProto& node : nodes) {
      if (const auto function = model_.functions.find(function_key(node)); function == model_.functions.end()) {
        if (!known_.contains(node.full_type())) found.insert("the operator " + node.full_type());
      } else if (depth < onnx::kMaxNesting && searched_.insert(function->first).second) {
        search(function->second.nodes, depth + 1);
      }
      for (const onnx::AttributeProto& attribute : node.attributes)
        if (attribute.graph) search(onnx::parse_graph(*attribute.graph), depth + 1);
    }
  }

  const onnx::ModelProto& model_;
  const std::set<std::string> known_ = onnx_operators();
  std::set<std::string> searched_;
};

// Axes of one name are taken to be equally long.
class AxisSymbols {
 public:
  Dim operator()(const onnx::ValueProto::Axis& axis) {
    if (axis.length > kMaxElements) fail("an input is too large");
    if (axis.length >= 0) return axis.length;
    const bool is_named = !axis.name.empty() && axis.name != "?" && axis.name != "None";
    if (is_named && by_name_.contains(axis.name)) return by_name_.at(axis.name);
    std::string symbol(axis.name);
    std::ranges::replace_if(symbol, [](unsigned char c) { return !std::isalnum(c); }, '_');
    if (!is_named || !std::isalpha(static_cast<unsigned char>(symbol[0])) || taken_.contains(symbol))
      symbol = fmt::format("_{}", taken_.size());
    taken_.insert(symbol);
    return by_name_[axis.name] = Dim::symbol(symbol);
  }

 private:
  std::map<std::string_view, Dim> by_name_;
  std::set<std::string> taken_;
};

void add_graph(onnx::TensorReader& tensors, Bundle& bundle) {
  const onnx::ModelProto model = onnx::parse_model(tensors.model_bytes());
  const onnx::GraphProto proto = onnx::parse_graph(*model.graph);
  Lacks lacks(model);
  lacks.search(proto);
  if (model.opset < kOldestOpset || model.opset > kNewestOnnxOpset)
    lacks.found.insert(fmt::format("opset {} (it reads {} to {})", model.opset, kOldestOpset, kNewestOnnxOpset));
  if (!lacks.found.empty()) fail("planish lacks {}. Export the model without them.", fmt::join(lacks.found, ", "));

  Graph& graph = bundle.graph;
  graph.fold_while_building();
  onnx::Scope scope{graph, model.opset};
  onnx::Importer importer(model, tensors);
  importer.add_initializers(proto, scope);
  for (AxisSymbols symbols; const onnx::ValueProto& input : proto.inputs) {
    if (scope.values.contains(input.name)) continue;
    TensorType type{onnx::dtype_of(input.element_type)};
    if (!input.shape || input.shape->size() > TensorType::kMaxRank)
      fail("planish needs the input '{}' to have a stated number of axes, at most {}. Export it with a shape.",
           input.name, TensorType::kMaxRank);
    for (const onnx::ValueProto::Axis& axis : *input.shape) type.shape.push_back(symbols(axis));
    scope.values[input.name] = graph.add_input(std::string(input.name), type);
  }
  const onnx::Items outputs = importer.add_body(proto, scope);
  if (outputs.empty()) fail("it has no outputs. Fetch or export it again.");
  for (size_t index = 0; index < outputs.size(); ++index)
    graph.add_output(std::string(proto.outputs[index].name), outputs[index].as_tensor());
  graph.remove_unused();
  recognize_layers(graph);
  bundle.is_quantized = importer.is_quantized();
}

void add_weights_of(const Graph& graph, std::set<Constant>& weights) {
  for (const Value* value : graph.constants()) {
    const DType dtype = value->type.dtype;
    const bool holds_codes = size_of(dtype) == 1 && dtype != DType::boolean;
    if ((is_float(dtype) || holds_codes) && value->constant->size() > 1) weights.insert(value->constant);
  }
  for (const Node& node : graph.nodes())
    for (const Subgraph& body : bodies_of(node.op)) add_weights_of(*body, weights);
}

Bundle bundle_of(onnx::TensorReader tensors, const Path& path, const std::string& name) {
  Bundle bundle{.name = name, .facts = {.architecture = "onnx", .source = path.stem()}, .tokenizer = {.origin = name}};
  try {
    add_graph(tensors, bundle);
  } catch (const Error& error) {
    fail("cannot load {}: {}", name, error.what());
  }
  bundle.files = tensors.files();
  for (const Path& file : bundle.files) bundle.bytes += file_size(file);
  bundle.facts.source_bytes = bundle.bytes;
  std::set<Constant> weights;
  add_weights_of(bundle.graph, weights);
  for (const Constant& weight : weights) bundle.facts.parameters += weight->size();
  return bundle;
}

// Repositories keep their ONNX files in a folder of that name, and the tokenizer above it.
void add_tokenizer(const std::string& model, const Path& path, Bundle& bundle) {
  const Path folder = absolute(path).parent_path().lexically_normal();
  for (const Path place : {".", ".."}) {
    if (place == ".." && folder.filename() != "onnx") return;
    for (const auto& [name, member] : kTokenizerFiles) {
      const Path file = (folder / place / name).lexically_normal();
      fetch_beside(model, place / name, Need::optional);
      std::error_code absent;
      if (is_regular_file(file, absent))
        bundle.tokenizer.*member = read_file(bundle.files.emplace_back(file), kMaxAssetBytes);
      if (bundle.tokenizer.tokenizer_json.empty()) break;
    }
    if (!bundle.tokenizer.tokenizer_json.empty()) return;
  }
}

}  // namespace

std::set<std::string> onnx_operators() {
  std::set<std::string> names;
  for (const auto& entry : onnx::translators()) names.insert(entry.first);
  for (const auto& entry : onnx::structure_translators()) names.insert(entry.first);
  return names;
}

Bundle import_onnx(const Path& path, const std::string& name) { return bundle_of({path, nullptr}, path, name); }

Bundle import_onnx(const std::string& model, const ModelLocation& location, Contents contents) {
  Bundle bundle{.name = location.name, .tokenizer = {.origin = location.name}};
  const auto fetch = [&](const Path& file) { fetch_beside(model, file, Need::required); };
  if (contents != Contents::tokenizer) bundle = bundle_of({location.path, fetch}, location.path, location.name);
  add_tokenizer(model, location.path, bundle);
  bundle.facts.revision = location.revision;
  // The repository, and the file too unless its name says nothing.
  if (const std::string& stem = bundle.facts.source; !location.revision.empty())
    bundle.facts.source = location.name.substr(0, location.name.find(':')) + (stem == "model" ? "" : "/" + stem);
  return bundle;
}

}  // namespace planish
