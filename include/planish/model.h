#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "planish/generation.h"
#include "planish/pim.h"
#include "planish/profile.h"
#include "planish/task.h"
#include "planish/tensor.h"

namespace planish {

struct RuntimeOptions {
  int threads = 0;  ///< 0 for one on each physical core that affinity and the container's quota allow.
  /// "auto", "cpu", "cuda" or the simulated "pim"; or ONNX Runtime, as "ort", "ort-cuda" or "trt".
  std::string backend = "auto";
  /// Allows formats whose loader may run code that the file holds, such as pickles.
  bool trust_remote_code = false;
  /// Picks a checkpoint's head, by transformers' name for its pipeline. Empty for the checkpoint's own.
  std::string task;
  /// The model that an adapter is merged into, in place of the one that it names.
  std::string base;
  /// "float" or "int8", for integer weights whose source does not say how their inputs are rounded. Empty for int8 with
  /// GGUF, as its other runtimes do, and otherwise float. Neither this nor the next applies to `quantize`, or to the
  /// reference of an evaluation.
  std::string activations;
  /// "f32", "f16" or "int8". Empty for the model's own: f16 if it rounds activations, and otherwise f32.
  std::string kv_cache;
  /// The most of a GPU's memory that one model plans with, in bytes; 0 for all that is free.
  uint64_t device_memory = 0;
  /// Under mpirun, all the processes work together, and so must make the same calls. A Model holds only this rank's
  /// share of the weights. `quantize` divides its work, and only rank 0 writes and gets reports.
  bool split = false;
  PimOptions pim;
};

struct LoadOptions {
  RuntimeOptions runtime;
  /// The most tokens that a prompt and its continuation may have together; 0 for the model's limit.
  int64_t context = 0;
  /// Loads no weights, and fetches none. Only the methods on text work then.
  bool tokenizer_only = false;
  /// A small language model with the same tokenizer, which proposes tokens: see GenerateOptions::speculate.
  std::string draft;
  /// run() leaves out the products of tokens whose attention_mask is 0, and gives zeros as their outputs.
  bool skip_padding = false;
};

struct Message {
  std::string role;
  std::string content;
};

struct WeightInfo {
  std::string name;
  std::vector<int64_t> shape;
  std::string type;  ///< "bf16", "int4"
  uint64_t bytes = 0;
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;  ///< -1 for a length that is not fixed.
};

struct ModelInfo {
  std::string name;
  std::string architecture;
  std::string source;
  std::string revision;
  std::string backend;
  int threads = 0;
  int64_t parameters = 0;
  int64_t context = 0;
  int64_t vocabulary = 0;
  uint64_t bytes = 0;
  bool has_tokenizer = false;
  bool has_chat_template = false;
  std::vector<WeightInfo> weights;
  std::vector<std::string> files;  ///< Those that it was read from.
  /// JSON objects for a model that planish quantized, and otherwise empty.
  std::string recipe;
  std::string measurements;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// What predict() does, or empty; and a classifier's labels.
  std::string task;
  std::vector<std::string> labels;
};

struct AxisRange {
  int64_t least = 1;
  int64_t usual = 1;  ///< The length that the engine is tuned for.
  int64_t most = 1;
};

/// For a TensorRT engine.
struct EngineOptions {
  std::string precision;         ///< fp32, fp16, int8 or fp8; empty for the model's own.
  uint64_t workspace_bytes = 0;  ///< 0 for the provider's default.
  /// By the names of the axes whose length is not fixed.
  std::map<std::string, AxisRange> ranges;
};

struct SaveOptions {
  int64_t opset = 0;  ///< For ONNX. 0 for 17, or the lowest above that which can hold the model.
  EngineOptions engine;
  /// planish, onnx, engine, gguf, compressed-tensors or vptq; empty for the one that the extension names.
  std::string format;
};

/// A loaded model. Use one from one thread at a time; separate ones are independent.
class PLANISH_API Model {
 public:
  /// `name` is a `.planish` or `.onnx` file, a checkpoint folder, or a Hugging Face `ID[@REVISION][:FILE]`.
  explicit Model(const std::string& name, const LoadOptions& options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  ModelInfo info() const;

  std::vector<int32_t> tokenize(std::string_view text) const;
  /// Through the chat template, ready for the assistant's reply. `variables` is empty or a JSON object for the
  /// template.
  std::vector<int32_t> tokenize_chat(const std::vector<Message>& messages, const std::string& variables = {}) const;
  /// Keeps special tokens.
  std::string detokenize(const std::vector<int32_t>& ids) const;

  /// Continues the text. A prefix shared with the previous call is not computed again. An encoder-decoder answers it.
  Generation generate(std::string_view prompt, const GenerateOptions& options = {});
  /// The assistant's reply.
  Generation chat(const std::vector<Message>& messages, const GenerateOptions& options = {},
                  const std::string& variables = {});

  /// Labels, entities, answers, fillers for masks or an embedding, as the model's task says.
  TaskResult predict(const TaskInput& input);

  /// The words in an audio file of any length.
  Transcript transcribe(const std::string& audio_file, const TranscribeOptions& options = {});

  /// A language model takes `input_ids` [batch, length] and gives `logits` for every position.
  std::map<std::string, Tensor> run(const std::map<std::string, Tensor>& inputs);

  /// Writes the model as it is, as `.planish`, `.onnx`, `.gguf`, a TensorRT `.engine` or a folder for transformers.
  /// Returns the bytes written.
  uint64_t save(const std::string& path, const SaveOptions& options = {}) const;

  /// Measures peaks(). From then on, every run adds to profile() and trace(). On "pim" it starts the
  /// timeline of pim_report() instead.
  void start_profiling();
  /// The slowest first.
  std::vector<OperatorTime> profile() const;
  /// The first 100,000 calls, in order.
  std::vector<OperatorCall> trace() const;
  MachinePeaks peaks() const;
  /// Throws unless the back end is "pim".
  PimReport pim_report() const;

  enum class Stage : uint8_t { graph, optimized, program };
  /// For people to read. The last two show what generation runs.
  std::string describe(Stage stage);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace planish
