#include "api/other_runtime.h"

#include "base/error.h"
#include "base/temporary_folder.h"
#include "compiler/paging.h"
#include "convert/onnx/export/export.h"
#include "convert/onnx/export/lowering.h"
#include "convert/onnx/import.h"
#include "runtime/onnxruntime/tensorrt.h"

namespace planish {
namespace {

// The lowest that the file's own types ask for.
std::string own_precision(const Bundle& file) {
  const bool is_fp8 = file.weight_types.contains("fp8");
  if (file.onnx.has_fixed_ranges) return is_fp8 ? "fp8" : "int8";
  return precision_of(file).starts_with("f16") ? "fp16" : "fp32";
}

// Fills in the precision.
std::map<std::string, std::string> tensorrt_options(const Bundle& file, EngineOptions& options) {
  const std::string own = own_precision(file);
  const std::string& wanted = options.precision.empty() ? options.precision = own : options.precision;
  if (wanted != "fp32" && wanted != "fp16" && wanted != "int8" && wanted != "fp8")
    fail<UsageError>("'{}' is no precision for an engine. Choose fp32, fp16, int8 or fp8.", wanted);
  if (wanted != own && file.onnx.has_fixed_ranges)
    fail<UsageError>("{} is quantized to {}. Leave out --precision, or start from the float model.", file.name, own);
  if (wanted != own && (wanted == "int8" || wanted == "fp8"))
    fail(
        "an engine in {0} needs stored ranges of activations, which {1} lacks, and export never rounds. First run: "
        "planish quantize {1} -o model.{0}.onnx --weights {0} --activations {2} --calib DATA",
        wanted, file.name, wanted == "int8" ? "int8-static" : "fp8");
  return ort::engine_options(file.graph, file.facts.context ? file.facts.context : file.facts.head.positions, options);
}

Bundle exported(const Graph& graph, const Bundle& bundle, const TemporaryFolder& folder, int64_t opset = 0) {
  const Path file = folder.path() / "model.onnx";
  export_onnx(graph, bundle, file, {.opset = opset});
  return import_onnx(file, bundle.name, Contents::interface);
}

}  // namespace

Graph graph_to_generate_with(const Bundle& bundle) {
  return onnx::with_past_and_present(decoder_for_generation(graph_to_export(bundle)));
}

std::unique_ptr<Runner> open_session(const Bundle& bundle, ort::SessionSettings settings) {
  // Nothing is cached: the provider knows an engine by the graph's names alone, and would take one of other weights.
  if (bundle.onnx.is_engine)
    settings.provider_options = {{"trt_ep_context_file_path", absolute(bundle.onnx.file).parent_path()}};
  else if (EngineOptions usual{.ranges = settings.sizes}; settings.provider == ort::Provider::tensorrt)
    settings.provider_options = tensorrt_options(bundle, usual);
  return std::make_unique<ort::Session>(bundle.onnx.file, bundle.name, bundle.graph, settings);
}

std::unique_ptr<Runner> open_session(const Graph& graph, const Bundle& bundle, const ort::SessionSettings& settings) {
  const TemporaryFolder folder;
  return open_session(exported(graph, bundle, folder), settings);
}

uint64_t build_engine(const Bundle& bundle, const Path& path, const SaveOptions& options) {
  ort::require_provider(ort::Provider::tensorrt);
  if (path.filename().string().find("..") != std::string::npos)
    fail<UsageError>("ONNX Runtime loads no engine with '..' in its name. Choose another than {}.", path.string());
  const TemporaryFolder folder(path);
  std::optional<Bundle> made;
  if (bundle.onnx.file.empty()) made = exported(usual_onnx_form(bundle), bundle, folder, options.opset);
  const Bundle& file = made ? *made : bundle;

  const Path cache = folder.path() / "cache";
  create_directory(cache);
  EngineOptions chosen = options.engine;
  ort::SessionSettings settings{.provider = ort::Provider::tensorrt,
                                .provider_options = tensorrt_options(file, chosen)};
  settings.provider_options.insert({{"trt_engine_cache_enable", "1"}, {"trt_engine_cache_path", cache}});
  const ort::Session session(file.onnx.file, file.name, file.graph, settings);
  std::vector<Path> engines;
  for (const auto& entry : std::filesystem::directory_iterator(cache))
    if (entry.path().extension() == ".engine") engines.push_back(entry.path());
  if (engines.size() != 1)
    fail("TensorRT made {} engines of {}, and a file holds one. Run the model with --backend ort-cuda.", engines.size(),
         bundle.name);

  const Path engine = folder.path() / path.filename();
  rename(engines[0], engine);
  write_engine_wrapper(file, engine, chosen.precision);
  folder.publish({engine_wrapper_path(engine).filename(), engine.filename()});
  return file_size(path);
}

}  // namespace planish
