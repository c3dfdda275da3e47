#include "convert/onnx/export/export.h"

#include "base/progress.h"
#include "compiler/paging.h"
#include "convert/onnx/export/graph_writer.h"
#include "convert/onnx/export/lowering.h"
#include "convert/onnx/import.h"

namespace planish {
namespace {

constexpr int64_t kOldestWrittenOpset = 14;
constexpr int64_t kDefaultOpset = 17;
// Shape inference reads small constants, and only from the model's own file.
constexpr uint64_t kMinExternalBytes = 1024;
constexpr int64_t kExternalAlignment = 4096;

void append_elements(const onnx::Initializer& initializer, OutputFile& file, Progress& progress) {
  constexpr size_t kChunk = 16 << 20;
  const Tensor elements = onnx::stored_form(initializer.make());
  PLANISH_CHECK(elements.bytes() == initializer.bytes());
  for (size_t done = 0; done < elements.bytes(); done += kChunk) {
    const auto* start = static_cast<const std::byte*>(elements.data()) + done;
    const size_t count = std::min(kChunk, elements.bytes() - done);
    file.append(start, count);
    release_mapped(start, count);
    progress.advance(count);
  }
}

uint64_t write_files(const onnx::ModelParts& model, const std::string& graph, const Path& path,
                     uint64_t max_embedded_bytes) {
  uint64_t weight_bytes = 0;
  for (const onnx::Initializer& initializer : model.initializers) weight_bytes += initializer.bytes();
  const bool has_data_file = weight_bytes > max_embedded_bytes;
  const auto is_external = [&](const onnx::Initializer& one) {
    return has_data_file && one.bytes() >= kMinExternalBytes;
  };

  const Path data_path = onnx_data_path(path);
  std::vector<std::string> heads;
  uint64_t graph_bytes = graph.size();
  for (int64_t offset = 0; const onnx::Initializer& one : model.initializers) {
    heads.push_back(is_external(one) ? onnx::external_initializer(one, data_path.filename(), offset)
                                     : onnx::initializer_head(one));
    graph_bytes += heads.back().size() + (is_external(one) ? 0 : one.bytes());
    if (is_external(one)) offset = round_up(offset + static_cast<int64_t>(one.bytes()), kExternalAlignment);
  }

  OutputFile file(path);
  std::optional<OutputFile> data;
  if (has_data_file) data.emplace(data_path);
  file.require_space(graph.size() + weight_bytes);
  file.append(onnx::model_head(model.opset, graph_bytes));
  file.append(graph);
  Progress progress("Writing " + path.string(), weight_bytes, Progress::Unit::bytes);
  for (size_t index = 0; const onnx::Initializer& one : model.initializers) {
    file.append(heads[index++]);
    if (is_external(one)) data->append(std::string(round_up(data->size(), kExternalAlignment) - data->size(), '\0'));
    append_elements(one, is_external(one) ? *data : file, progress);
  }
  if (data) data->commit();
  try {
    file.commit();
  } catch (...) {
    // An earlier model of that name must not be left to read the new data.
    std::error_code ignored;
    if (data) std::filesystem::remove(data_path, ignored);
    throw;
  }
  return file.size() + (data ? data->size() : 0);
}

}  // namespace

uint64_t export_onnx(const Bundle& bundle, const Path& path, const OnnxExportOptions& options) {
  if (options.opset && (options.opset < kOldestWrittenOpset || options.opset > kNewestOnnxOpset))
    fail<UsageError>("planish writes opsets {} to {}, not {}.", kOldestWrittenOpset, kNewestOnnxOpset, options.opset);
  const bool is_decoder = bundle.facts.context > 0 && is_language_model(bundle.graph);
  const Graph& source = bundle.unrounded ? *bundle.unrounded : bundle.graph;
  const Graph graph = is_decoder ? onnx::with_past_and_present(source) : source.clone();
  const auto axis_names = is_decoder ? onnx::decoder_axis_names(graph) : std::map<std::string, std::string>{};

  for (int64_t opset = options.opset ? options.opset : kDefaultOpset;;) {
    onnx::ModelParts model{.opset = opset, .may_raise_opset = options.opset == 0, .axis_names = axis_names};
    std::string message;
    try {
      message = onnx::GraphWriter(model).write_main(graph);
    } catch (const onnx::NeedsOpset& need) {
      if (options.opset)
        fail("cannot export {} at opset {}: {} needs opset {}. Leave out --opset.", bundle.name, opset, need.reason,
             need.opset);
      note(fmt::format("Raising the opset to {} for {}.", need.opset, need.reason));
      opset = need.opset;
      continue;
    } catch (const Error& error) {
      fail("cannot export {}: {}", bundle.name, error.what());
    }
    return write_files(model, message, path, options.max_embedded_bytes);
  }
}

}  // namespace planish
