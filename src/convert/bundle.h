#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "ir/graph.h"
#include "media/log_mel.h"
#include "models/head.h"
#include "planish/model.h"
#include "text/tokenizer.h"

namespace planish {

/// What a `.planish` file records besides the graph and the tokenizer.
struct ModelFacts {
  std::string architecture;
  /// 0 for a graph that is not known to generate text.
  int64_t context = 0;
  /// The ids that the configs say start and end a text. The tokenizer may name others.
  std::vector<int64_t> start_tokens;
  std::vector<int64_t> stop_tokens;
  /// The text of generation_config.json, or empty. Nothing applies its sampling settings.
  std::string generation_config;
  /// The model that it was imported from.
  std::string source;
  std::string revision;
  uint64_t source_bytes = 0;
  int64_t parameters = 0;
  /// JSON objects, or empty: how it was quantized, and what that was found to cost.
  std::string recipe;
  std::string measurements;
  /// How images become inputs, as --preprocess takes it, or empty.
  std::string preprocess;
  HeadFacts head;
  /// Of an encoder-decoder: the first token of an answer, and how any sound is framed.
  int64_t decoder_start = 0;
  Framing framing;
  /// Of a native decoder: config.json, or what stands for it in a GGUF file. Other formats describe the model from it.
  std::string config;
};

/// Of a model that came from an ONNX file.
struct OnnxSource {
  Path file;
  /// The Bundle's graph has only the inputs and outputs: see Contents::interface.
  bool is_interface = false;
  /// The file stands for a TensorRT engine.
  bool is_engine = false;
  /// It stores ranges for its activations.
  bool has_fixed_ranges = false;
};

/// A model with everything that it needs to run, from whichever source.
struct Bundle {
  std::string name;
  Graph graph;
  ModelFacts facts;
  /// `tokenizer_json` is empty for a model without one.
  TokenizerFiles tokenizer;
  /// The size of the files that hold the weights.
  uint64_t bytes = 0;
  /// Every file that it was read from.
  std::vector<Path> files;
  /// The source was rounded already, though its constants may have no integer encoding.
  bool is_quantized = false;
  /// The source's own runtimes round activations, though it does not say so: see round_activations().
  bool usually_rounds_activations = false;
  /// If they are rounded for that reason alone, the graph from before. In ONNX the rounding would only cost time.
  std::shared_ptr<Graph> unrounded;
  OnnxSource onnx;
  /// How many weights an ONNX file stores in each type, since importing may expand them.
  std::map<std::string, int64_t> weight_types;
};

/// "f16", "int4"
std::string type_name_of(const Value& weight);
/// How many weights are stored in each type.
std::map<std::string, int64_t> weight_types_of(const Bundle& bundle);
/// The types that hold a tenth of the weights or more, the commonest first: "int4+int6".
std::string precision_of(const Bundle& bundle);

struct ModelLocation;

/// Fills in where a model came from, and how large it is.
void record_source(const ModelLocation& location, Bundle& bundle);

enum class Contents {
  tokenizer,  ///< The graph stays empty.
  shapes,     ///< Constants may have no data, and no weights are downloaded.
  /// For another runtime, which reads an ONNX file or an engine itself. Any other model is loaded whole.
  interface,
  everything,
};

/// The source of `quantize` and the reference of `eval` are rounded no further than their files say.
enum class Purpose { running, exactness };

/// Opens any MODEL: a file, a folder or a name in a store.
Bundle load_bundle(const std::string& model, Contents contents, const RuntimeOptions& options,
                   Purpose purpose = Purpose::running);

}  // namespace planish
