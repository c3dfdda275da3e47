#include "api/export.h"

#include "base/error.h"
#include "convert/onnx/export/export.h"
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

uint64_t save_bundle(const Bundle& bundle, const Path& path, const SaveOptions& options) {
  if (bundle.graph.outputs().empty()) fail<UsageError>("{} was loaded without its weights.", bundle.name);
  require_not_an_input(path, bundle.files);
  if (path.extension() == ".onnx") {
    require_not_an_input(onnx_data_path(path), bundle.files);
    return export_onnx(bundle, path, {.opset = options.opset});
  }
  if (path.extension() != ".planish")
    fail<UsageError>("planish cannot export {}. Name it *.planish or *.onnx.", path.string());
  if (options.opset) fail<UsageError>("only ONNX files have an opset. Leave out --opset.");
  return save_planish(bundle, path);
}

}  // namespace planish
