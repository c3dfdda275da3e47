#include "convert/onnx/export/export.h"

#include "base/progress.h"
#include "compiler/paging.h"
#include "compiler/past.h"
#include "convert/onnx/export/graph_writer.h"
#include "convert/onnx/export/lowering.h"
#include "convert/onnx/export/model_file.h"
#include "convert/onnx/import.h"
#include "convert/onnx/metadata.h"

namespace planish {
namespace {

constexpr int64_t kOldestWrittenOpset = 14;

struct WrittenGraph {
  onnx::ModelParts model;
  std::string fields;
};

std::string head_of(const onnx::ModelParts& model, const Bundle& bundle, uint64_t graph_bytes) {
  ModelFacts facts = bundle.facts;
  facts.context = context_with_past(bundle);
  return onnx::model_head(model.opset, model.has_microsoft_operators, onnx::metadata_of(facts, bundle.tokenizer),
                          graph_bytes);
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
  const WrittenGraph written = write_graph(graph, bundle.name, options, true);
  const auto head = [&](uint64_t graph_bytes) { return head_of(written.model, bundle, graph_bytes); };
  return onnx::write_model_file(head, written.fields, written.model.initializers, path, options.max_embedded_bytes);
}

uint64_t onnx_bytes(const Graph& graph, const Bundle& bundle, const OnnxExportOptions& options) {
  const WrittenGraph written = write_graph(graph, bundle.name, options, false);
  uint64_t bytes = written.fields.size();
  for (const onnx::Initializer& one : written.model.initializers)
    bytes += onnx::initializer_head(one).size() + one.bytes();
  return bytes + head_of(written.model, bundle, bytes).size();
}

}  // namespace planish
