#include "convert/onnx/export/export.h"
#include "convert/onnx/export/graph_writer.h"
#include "convert/onnx/import.h"
#include "convert/onnx/metadata.h"

namespace planish {

void write_engine_wrapper(const Bundle& source, const Path& engine, const std::string& precision) {
  constexpr int64_t kOpsetOfAllTypes = 21;
  onnx::ModelParts model{.opset = kOpsetOfAllTypes};
  onnx::GraphWriter writer(model);
  onnx::Names inputs, outputs;
  for (const Value* input : source.graph.inputs())
    writer.declare(onnx::ValueRole::input, inputs.emplace_back(input->name), input->type);
  for (const auto& [name, value] : source.graph.outputs())
    writer.declare(onnx::ValueRole::output, outputs.emplace_back(name), value->type);
  writer.add("com.microsoft.EPContext", inputs, outputs,
             {{"embed_mode", int64_t{0}},
              {"ep_cache_context", engine.filename().string()},
              {"notes", precision},
              {"onnx_model_filename", ""},
              {"source", "TensorrtExecutionProvider"}});
  const std::string graph = writer.finish("engine").fields;
  const auto metadata = onnx::metadata_of(source.facts, source.tokenizer);
  write_file(engine_wrapper_path(engine), onnx::model_head(model.opset, true, metadata, graph.size()) + graph);
}

}  // namespace planish
