#include "convert/onnx/export/export.h"

#include "base/progress.h"
#include "compiler/paging.h"
#include "compiler/past.h"
#include "convert/onnx/export/graph_writer.h"
#include "convert/onnx/export/lowering.h"
#include "convert/onnx/import.h"
#include "convert/onnx/metadata.h"

namespace planish {
namespace {

constexpr int64_t kOldestWrittenOpset = 14;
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

struct WrittenGraph {
  onnx::ModelParts model;
  std::string fields;

  uint64_t weight_bytes() const {
    uint64_t bytes = 0;
    for (const onnx::Initializer& initializer : model.initializers) bytes += initializer.bytes();
    return bytes;
  }
};

std::string head_of(const onnx::ModelParts& model, const Bundle& bundle, uint64_t graph_bytes) {
  ModelFacts facts = bundle.facts;
  facts.context = context_with_past(bundle);
  return onnx::model_head(model.opset, model.has_microsoft_operators, onnx::metadata_of(facts, bundle.tokenizer),
                          graph_bytes);
}

uint64_t write_files(const WrittenGraph& written, const Bundle& bundle, const Path& path, uint64_t max_embedded_bytes) {
  const onnx::ModelParts& model = written.model;
  const std::string& graph = written.fields;
  const uint64_t weight_bytes = written.weight_bytes();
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
  file.append(head_of(model, bundle, graph_bytes));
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

WrittenGraph write_graph(const Graph& graph, const std::string& name, const OnnxExportOptions& options, bool tells) {
  if (options.opset && (options.opset < kOldestWrittenOpset || options.opset > kNewestOnnxOpset))
    fail<UsageError>("planish writes opsets {} to {}, not {}.", kOldestWrittenOpset, kNewestOnnxOpset, options.opset);
  for (int64_t opset = options.opset ? options.opset : onnx::kDefaultOpset;;) {
    WrittenGraph written{{opset, options.opset == 0, options.may_use_microsoft_operators}};
    if (PastInterface::of(graph)) written.model.axis_names = {{"batch", "batch_size"}, {"length", "sequence_length"}};
    try {
      written.fields = onnx::GraphWriter(written.model).write_main(graph);
      return written;
    } catch (const onnx::NeedsOpset& need) {
      if (options.opset)
        fail("cannot export {} at opset {}: {} needs opset {}. Leave out --opset.", name, opset, need.reason,
             need.opset);
      if (tells) note(fmt::format("Raising the opset to {} for {}.", need.opset, need.reason));
      opset = need.opset;
    } catch (const Error& error) {
      fail("cannot export {}: {}", name, error.what());
    }
  }
}

}  // namespace

int64_t context_with_past(const Bundle& bundle) {
  const int64_t boundary = length_boundary(bundle.graph);
  return boundary ? std::min(boundary, bundle.facts.context) : bundle.facts.context;
}

Graph usual_onnx_form(const Bundle& bundle) {
  const Graph& source = graph_to_export(bundle);
  return bundle.facts.context > 0 && is_language_model(source) ? onnx::with_past_and_present(source) : source.clone();
}

uint64_t export_onnx(const Graph& graph, const Bundle& bundle, const Path& path, const OnnxExportOptions& options) {
  return write_files(write_graph(graph, bundle.name, options, true), bundle, path, options.max_embedded_bytes);
}

uint64_t onnx_bytes(const Graph& graph, const Bundle& bundle, const OnnxExportOptions& options) {
  const WrittenGraph written = write_graph(graph, bundle.name, options, false);
  uint64_t bytes = written.fields.size() + written.weight_bytes();
  for (const onnx::Initializer& one : written.model.initializers) bytes += onnx::initializer_head(one).size();
  return bytes + head_of(written.model, bundle, bytes).size();
}

}  // namespace planish
