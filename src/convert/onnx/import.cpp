#include "convert/onnx/import.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "base/progress.h"
#include "compiler/past.h"
#include "compiler/recognize.h"
#include "convert/onnx/importer.h"
#include "convert/onnx/metadata.h"
#include "convert/onnx/survey.h"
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

// Those with an initializer are constants.
void add_inputs(const onnx::GraphProto& proto, Graph& graph) {
  std::set<std::string_view> taken;
  for (const onnx::Bytes initializer : proto.initializers) taken.insert(onnx::parse_tensor(initializer).name);
  for (AxisSymbols symbols; const onnx::ValueProto& input : proto.inputs) {
    if (!taken.insert(input.name).second) continue;
    if (!input.other_kind.empty()) fail("planish lacks {} as an input or output", input.other_kind);
    TensorType type{onnx::dtype_of(input.element_type)};
    if (!input.shape || input.shape->size() > TensorType::kMaxRank)
      fail("planish needs the input '{}' to have a stated number of axes, at most {}. Export it with a shape.",
           input.name, TensorType::kMaxRank);
    for (const onnx::ValueProto::Axis& axis : *input.shape) type.shape.push_back(symbols(axis));
    graph.add_input(std::string(input.name), type);
  }
}

std::set<Constant> distinct_weights(const Graph& graph) {
  std::set<Constant> weights;
  for (const Value* value : constants_within(graph)) {
    const DType dtype = value->type.dtype;
    const bool holds_codes = size_of(dtype) == 1 && dtype != DType::boolean;
    if ((is_float(dtype) || holds_codes) && value->constant->size() > 1) weights.insert(value->constant);
  }
  return weights;
}

void read_model(onnx::TensorReader& tensors, Contents contents, Bundle& bundle) {
  const onnx::ModelProto model = onnx::parse_model(tensors.model_bytes());
  if (contents == Contents::tokenizer) return onnx::read_metadata(model, bundle);
  const onnx::GraphProto proto = onnx::parse_graph(*model.graph);
  if (proto.outputs.empty()) fail("it has no outputs. Fetch or export it again.");
  const onnx::Survey survey(model, tensors);
  bundle.weight_types = survey.weights;
  bundle.onnx.has_fixed_ranges = survey.has_fixed_ranges;
  bundle.onnx.is_engine = survey.engine.has_value();
  bundle.onnx.is_interface = contents == Contents::interface || survey.engine;
  if (survey.engine && !survey.engine->empty())
    tensors.check_external({.name = "engine", .external = {{"location", *survey.engine}}});

  if (bundle.onnx.is_interface) {
    add_inputs(proto, bundle.graph);
    onnx::add_declared_outputs(proto, bundle.graph);
    for (const auto& entry : survey.weights) bundle.facts.parameters += entry.second;
  } else {
    onnx::Importer importer(model, tensors);
    bundle.graph = importer.import(proto);
    bundle.is_quantized = importer.is_quantized();
    for (const Constant& weight : distinct_weights(bundle.graph)) bundle.facts.parameters += weight->size();
  }
  bundle.files = tensors.files();
  for (const Path& file : bundle.files) bundle.bytes += file_size(file);
  bundle.facts.source_bytes = bundle.bytes;
  onnx::read_metadata(model, bundle);
  // Attention that is spelled out cannot be paged, so only a graph with a past can generate.
  if (!PastInterface::of(bundle.graph)) bundle.facts.context = 0;
}

Bundle bundle_of(const Path& path, const std::string& name, Contents contents, onnx::TensorReader::Provider provide) {
  onnx::TensorReader tensors(path, std::move(provide));
  Bundle bundle{.name = name,
                .facts = {.architecture = "onnx", .source = path.stem()},
                .tokenizer = {.origin = name},
                .onnx = {path}};
  try {
    read_model(tensors, contents, bundle);
  } catch (const Error& error) {
    fail("cannot load {}: {}", name, error.what());
  }
  return bundle;
}

// Beyond the original context, longrope needs the past computed afresh.
void add_config(const std::string& text, Bundle& bundle) try {
  if (text.empty()) return;
  const Json config = parse_json(text, bundle.files.back().string());
  ModelFacts& facts = bundle.facts;
  for (const char* key : {"n_positions", "max_position_embeddings", "original_max_position_embeddings"})
    if (config.contains(key) && config[key].is_number_unsigned())
      facts.context = std::min<uint64_t>(config[key].get<uint64_t>(), INT32_MAX);
  if (!config.contains("eos_token_id")) return;
  for (const Json& token : config["eos_token_id"])
    if (token.is_number_unsigned()) facts.stop_tokens.push_back(token.get<int64_t>());
} catch (const Error& error) {
  warn(fmt::format("{} runs only on tensors, since {}", bundle.name, error.what()));
}

// Repositories keep their ONNX files in a folder of that name, and the rest above it.
void add_companions(const std::string& model, const Path& path, Bundle& bundle) {
  const Path folder = absolute(path).parent_path().lexically_normal();
  for (const Path place : {".", ".."}) {
    if (place == ".." && folder.filename() != "onnx") return;
    const auto text_of_file = [&](const char* name) {
      const Path file = (folder / place / name).lexically_normal();
      fetch_beside(model, place / name, Need::optional);
      std::error_code absent;
      return is_regular_file(file, absent) ? read_file(bundle.files.emplace_back(file), kMaxAssetBytes) : "";
    };
    for (const auto& [name, member] : kTokenizerFiles) {
      bundle.tokenizer.*member = text_of_file(name);
      if (bundle.tokenizer.tokenizer_json.empty()) break;
    }
    if (bundle.tokenizer.tokenizer_json.empty()) continue;
    if (bundle.facts.context == 0 && PastInterface::of(bundle.graph)) add_config(text_of_file("config.json"), bundle);
    return;
  }
}

// A bare engine does not say what it takes and gives.
Path wrapper_of_engine(const std::string& model, const ModelLocation& location) {
  const Path wrapper = engine_wrapper_path(location.path);
  fetch_beside(model, wrapper.filename(), Need::if_present);
  if (!exists(wrapper))
    fail("the TensorRT engine {} needs {} beside it. `planish export MODEL -o NAME.engine` writes both.", location.name,
         wrapper.filename().string());
  return wrapper;
}

}  // namespace

Graph onnx::Importer::import(const GraphProto& main) {
  Lacks lacks(model_);
  lacks.search(main);
  if (model_.opset < kOldestOpset || model_.opset > kNewestOnnxOpset)
    lacks.found.insert(fmt::format("opset {} (it reads {} to {})", model_.opset, kOldestOpset, kNewestOnnxOpset));
  if (!lacks.found.empty()) fail("planish lacks {}. Export the model without them.", fmt::join(lacks.found, ", "));

  Graph graph;
  graph.fold_while_building();
  Scope scope{graph, model_.opset};
  add_initializers(main, scope);
  add_inputs(main, graph);
  for (Value* input : graph.inputs()) bind(input->name, input, scope);
  const Items outputs = add_body(main, scope);
  for (size_t index = 0; index < outputs.size(); ++index)
    graph.add_output(std::string(main.outputs[index].name), outputs[index].as_tensor());
  graph.remove_unused();
  recognize_layers(graph);
  grids_.restore(graph);
  return graph;
}

std::set<std::string> onnx_operators() {
  std::set<std::string> names;
  for (const auto& entry : onnx::translators()) names.insert(entry.first);
  for (const auto& entry : onnx::structure_translators()) names.insert(entry.first);
  return names;
}

Bundle import_onnx(const Path& path, const std::string& name, Contents contents) {
  return bundle_of(path, name, contents, nullptr);
}

Bundle import_onnx(const std::string& model, const ModelLocation& location, Contents contents) {
  const bool is_engine = location.path.extension() == ".engine";
  const auto fetch = [&](const Path& file) { fetch_beside(model, file, Need::required); };
  Bundle bundle =
      bundle_of(is_engine ? wrapper_of_engine(model, location) : location.path, location.name, contents, fetch);
  const auto is_named = [&](const Path& file) { return equivalent(file, location.path); };
  if (contents != Contents::tokenizer && std::ranges::none_of(bundle.files, is_named))
    fail("{} stands for another engine than {}. Give both files back their names, or export the engine again.",
         bundle.onnx.file.string(), location.name);
  if (bundle.tokenizer.tokenizer_json.empty()) add_companions(model, location.path, bundle);
  if (location.revision.empty() || bundle.facts.architecture != "onnx") return bundle;
  bundle.facts.revision = location.revision;
  // The repository, and the file too unless its name says nothing.
  const std::string stem = location.path.stem();
  bundle.facts.source = location.name.substr(0, location.name.find(':')) + (stem == "model" ? "" : "/" + stem);
  return bundle;
}

}  // namespace planish
