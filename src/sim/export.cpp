#include "sim/export.h"

#include "base/temporary_folder.h"
#include "compiler/fixed_grids.h"
#include "convert/onnx/export/export.h"
#include "ir/rewrite.h"
#include "sim/encodings_file.h"

namespace planish::sim {
namespace {

// A product that has gained a bias needs another input.
void wire_new_biases(Simulation& simulation, onnx::Document::Edits& edits) {
  const MarkedModel& model = simulation.model();
  for (const auto& [name, held] : model.constants) {
    if (!held.product || held.product->inputs[2] || !edits.constants.contains(bias_name(*held.product))) continue;
    const MarkedModel::Layout& layout = model.layouts.at(name);
    const onnx::NodeProto& node = model.document->graph().nodes[layout.node];
    Tensor& bias = edits.constants.at(bias_name(*held.product));
    bias = converted(bias, layout.dtype);
    edits.nodes[layout.node] = {{std::string(node.inputs[0]), std::string(node.inputs[1]), bias_name(*held.product)},
                                {std::string(node.outputs[0])}};
  }
}

Graph with_altered_constants(Simulation& simulation) {
  const std::map<std::string, Tensor> altered = simulation.altered_constants();
  Simulation copy = simulation;
  for (const auto& [name, numbers] : altered) copy.change(name, numbers);
  Graph graph = copy.exact();
  restore_float_filters(graph);
  return graph;
}

}  // namespace

Graph finished_graph(Simulation& simulation) {
  Graph graph = simulation.graph();
  restore_float_filters(graph);
  return graph;
}

void write_float_onnx(Simulation& simulation, const Bundle& about, const Path& path) {
  const MarkedModel& model = simulation.model();
  if (!model.document) {
    export_onnx(Bundle{.name = about.name,
                       .graph = with_altered_constants(simulation),
                       .facts = about.facts,
                       .tokenizer = about.tokenizer},
                path);
    return;
  }
  onnx::Document::Edits edits{model.rewired};
  for (const auto& [name, numbers] : simulation.altered_constants())
    edits.constants[name] = model.in_source_layout(name, numbers);
  wire_new_biases(simulation, edits);
  model.document->write(edits, path);
}

void write_with_encodings(Simulation& simulation, const Bundle& about, const Path& path, std::string_view version,
                          bool writes_model) {
  const TemporaryFolder folder(path);
  const Path name = path.filename();
  write_float_onnx(simulation, about, folder.path() / name);
  const MarkedModel exported = mark_onnx(folder.path() / name, {}, false);
  write_file(folder.path() / encodings_path(name), encodings_text(simulation, exported, version));
  std::vector<Path> files{encodings_path(name)};
  if (writes_model && exists(folder.path() / onnx_data_path(name))) files.push_back(onnx_data_path(name));
  if (writes_model) files.push_back(name);
  folder.publish(files);
}

}  // namespace planish::sim
