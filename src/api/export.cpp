#include "api/export.h"

#include "api/other_runtime.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/temporary_folder.h"
#include "convert/checkpoint_export.h"
#include "convert/gguf/export/export.h"
#include "convert/ollama/modelfile.h"
#include "convert/onnx/export/export.h"
#include "convert/onnx/import.h"
#include "convert/planish_file.h"
#include "text/unicode.h"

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

uint64_t save_gguf(const Bundle& bundle, const Path& path) {
  modelfile_text(path, "");  // checks the name
  const GgufExporter writer(bundle);
  const uint64_t bytes = writer.file_bytes(bundle.graph);
  OutputFile file(path);
  file.require_space(bytes);
  writer.write(bundle.graph, file);
  writer.write_measurements(bundle.facts.measurements, file);
  writer.commit(file);
  return file.size();
}

uint64_t save_checkpoint(const Bundle& bundle, const Path& path, const std::string& format) {
  const Path folder = path.has_filename() ? path : path.parent_path();
  const CheckpointExporter writer(bundle, format);
  const uint64_t bytes = writer.file_bytes(bundle.graph);
  require_free_folder(folder);
  const TemporaryFolder hidden(folder);
  writer.write(bundle.graph, hidden.path() / folder.filename());
  hidden.publish({folder.filename()});
  return bytes;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) || std::string_view("_-./:@+").find(byte) != std::string_view::npos;
  };
  return std::ranges::all_of(text, is_plain) ? text : "'" + replace_all(text, "'", R"('\'')") + "'";
}

std::string format_to_save(const Path& path, const SaveOptions& options) {
  std::string named = format_named_by(path.extension().string());
  const std::string& format = options.format;
  if (format.empty() && named.empty())
    fail<UsageError>("planish cannot export {}. Name it *.planish, *.onnx, *.gguf or *.engine, or give --format.",
                     path.string());
  if (format.empty()) return named;
  if (!is_checkpoint_format(format) && format_named_by("." + format) != format)
    fail<UsageError>("'{}' is no format. Choose planish, onnx, gguf, engine, compressed-tensors or vptq.",
                     printable(format));
  // These two are known by their extensions alone.
  if ((!named.empty() || format == "onnx" || format == "engine") && named != format)
    fail<UsageError>("the name {} does not fit --format {}. Choose another.", path.string(), format);
  return format;
}

uint64_t save_by_family(const Bundle& bundle, const Path& path, const std::string& format) try {
  return format == "gguf" ? save_gguf(bundle, path) : save_checkpoint(bundle, path, format);
} catch (const RoundedOtherwise& error) {
  const std::string source = !bundle.facts.recipe.empty() ? shell_word(bundle.facts.source)
                             : error.has_other_nodes      ? "FLOAT_MODEL"
                                                          : shell_word(bundle.name) + " --requantize";
  fail("{} Export never rounds, so run: planish quantize {} -o {}{}", error.what(), source, shell_word(path),
       path.extension() == ".gguf" ? "" : " --format " + format);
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

bool has_rounded_weights(const Bundle& bundle) {
  const auto is_rounded = [](const Value* value) { return value->type.encoding.is_packed(); };
  return bundle.is_quantized || std::ranges::any_of(bundle.graph.constants(), is_rounded);
}

std::string source_stem(const Bundle& bundle) {
  const Path name = Path(bundle.facts.source).filename();
  return name.extension() == ".onnx" ? name.stem() : name;
}

std::string format_named_by(std::string_view name) {
  for (const std::string_view ending : {".planish", ".onnx", ".gguf", ".engine"})
    if (name.ends_with(ending)) return std::string(ending.substr(1));
  return "";
}

uint64_t save_bundle(const Bundle& bundle, const Path& path, const SaveOptions& options) {
  if (bundle.graph.outputs().empty()) fail<UsageError>("{} was loaded without its weights.", bundle.name);
  require_not_an_input(path, bundle.files);
  require_graph(bundle);
  const std::string format = format_to_save(path, options);
  if (format == "engine") {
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
  if (format == "onnx") {
    require_not_an_input(onnx_data_path(path), bundle.files);
    return export_onnx(bundle, path, {.opset = options.opset});
  }
  if (options.opset) fail<UsageError>("only ONNX files have an opset. Leave out --opset.");
  return format == "planish" ? save_planish(bundle, path) : save_by_family(bundle, path, format);
}

}  // namespace planish
