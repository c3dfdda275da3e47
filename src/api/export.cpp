#include "api/export.h"

#include "api/other_runtime.h"
#include "base/error.h"
#include "convert/onnx/export/export.h"
#include "convert/onnx/import.h"
#include "convert/planish_file.h"

namespace planish {
namespace {

uint64_t save_planish(const Bundle& bundle, const Path& path) {
  PlanishWriter writer(bundle.facts, bundle.tokenizer);
  OutputFile file(path);
  file.require_space(writer.file_bytes(bundle.graph));
  writer.write(bundle.graph, file);
  writer.write_measurements(bundle.facts.measurements, file);
  file.commit();
  return file.size();
}

}  // namespace

void require_not_an_input(const Path& output, const std::vector<Path>& inputs) {
  std::error_code absent;
  for (const Path& input : inputs)
    if (std::filesystem::equivalent(output, input, absent))
      fail("the output {} is one of the inputs. Choose another name with -o.", output.string());
}

void require_graph(const Bundle& bundle) {
  if (bundle.onnx.is_engine)
    fail("{} is a TensorRT engine, which can only be run. Start from its source.", bundle.name);
}

uint64_t save_bundle(const Bundle& bundle, const Path& path, const SaveOptions& options) {
  if (bundle.graph.outputs().empty()) fail<UsageError>("{} was loaded without its weights.", bundle.name);
  require_not_an_input(path, bundle.files);
  require_graph(bundle);
  if (path.extension() == ".engine") {
    require_not_an_input(engine_wrapper_path(path), bundle.files);
    return build_engine(bundle, path, options);
  }
  if (const EngineOptions& engine = options.engine;
      !engine.precision.empty() || engine.workspace_bytes || !engine.ranges.empty())
    fail<UsageError>(
        "--precision, --workspace-gb and --range are for *.engine files. For another precision, use `planish "
        "quantize`.");
  if (bundle.onnx.is_interface)
    return save_bundle(load_bundle(bundle.onnx.file, Contents::everything, {}), path, options);
  if (path.extension() == ".onnx") {
    require_not_an_input(onnx_data_path(path), bundle.files);
    return export_onnx(bundle, path, {.opset = options.opset});
  }
  if (path.extension() != ".planish")
    fail<UsageError>("planish cannot export {}. Name it *.planish, *.onnx or *.engine.", path.string());
  if (options.opset) fail<UsageError>("only ONNX files have an opset. Leave out --opset.");
  return save_planish(bundle, path);
}

}  // namespace planish
