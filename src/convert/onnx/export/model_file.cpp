#include "convert/onnx/export/model_file.h"

#include "base/progress.h"
#include "convert/onnx/export/export.h"

namespace planish::onnx {
namespace {

// Shape inference reads small constants, and only from the model's own file.
constexpr uint64_t kMinExternalBytes = 1024;
constexpr int64_t kExternalAlignment = 4096;

void append_elements(const Initializer& initializer, OutputFile& file, Progress& progress) {
  constexpr size_t kChunk = 16 << 20;
  const Tensor elements = stored_form(initializer.make());
  PLANISH_CHECK(elements.bytes() == initializer.bytes());
  for (size_t done = 0; done < elements.bytes(); done += kChunk) {
    const auto* start = static_cast<const std::byte*>(elements.data()) + done;
    const size_t count = std::min(kChunk, elements.bytes() - done);
    file.append(start, count);
    release_mapped(start, count);
    progress.advance(count);
  }
}

}  // namespace

uint64_t write_model_file(const std::function<std::string(uint64_t)>& head, const std::string& graph,
                          const std::vector<Initializer>& initializers, const Path& path, uint64_t max_embedded_bytes) {
  uint64_t weight_bytes = 0;
  for (const Initializer& one : initializers) weight_bytes += one.bytes();
  const bool has_data_file = weight_bytes > max_embedded_bytes;
  const auto is_external = [&](const Initializer& one) { return has_data_file && one.bytes() >= kMinExternalBytes; };

  const Path data_path = onnx_data_path(path);
  std::vector<std::string> heads;
  uint64_t graph_bytes = graph.size();
  for (int64_t offset = 0; const Initializer& one : initializers) {
    heads.push_back(is_external(one) ? external_initializer(one, data_path.filename(), offset) : initializer_head(one));
    graph_bytes += heads.back().size() + (is_external(one) ? 0 : one.bytes());
    if (is_external(one)) offset = round_up(offset + static_cast<int64_t>(one.bytes()), kExternalAlignment);
  }

  OutputFile file(path);
  std::optional<OutputFile> data;
  if (has_data_file) data.emplace(data_path);
  file.require_space(graph.size() + weight_bytes);
  file.append(head(graph_bytes));
  file.append(graph);
  Progress progress("Writing " + path.string(), weight_bytes, Progress::Unit::bytes);
  for (size_t index = 0; const Initializer& one : initializers) {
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

}  // namespace planish::onnx
