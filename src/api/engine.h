#pragma once

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/pim/pim_backend.h"
#include "compiler/past.h"
#include "convert/bundle.h"
#include "planish/model.h"
#include "runtime/generator.h"
#include "runtime/kv_cache.h"
#include "runtime/onnxruntime/session.h"
#include "runtime/past_decoder.h"

namespace planish {

/// As much of the model as the back end in `options` needs.
Bundle load_to_run(const std::string& model, const RuntimeOptions& options, Purpose purpose = Purpose::running);

/// A Bundle on a back end, with what is made from it on first use.
class Engine {
 public:
  /// A GPU keeps room for the keys and values of `context` tokens; 0 for a usual number.
  Engine(Bundle bundle, ThreadPool& threads, const RuntimeOptions& options, int64_t context = 0);

  static void check_backend_name(const std::string& name);
  /// Throws for a back end that this build or this machine lacks.
  static void check_backend(const RuntimeOptions& options);
  /// Throws for "pim". `work` names what cannot be done there.
  static void refuse_simulator(const std::string& backend, std::string_view work);

  const Bundle& bundle() const { return bundle_; }
  /// As --backend has it.
  const std::string& backend_name() const { return backend_name_; }
  bool is_on_other_runtime() const { return other_runtime_.has_value(); }
  /// The CPU, for a model on another runtime.
  Backend& backend() { return cuda_ ? *cuda_ : pim_ ? static_cast<Backend&>(*pim_) : cpu_; }
  /// Null on another back end.
  PimBackend* pim() { return pim_ ? &*pim_ : nullptr; }
  Backend& host() { return cpu_; }
  /// "the cpu (avx2, 8 threads)", or the like for a GPU.
  std::string hardware() const;
  /// Empty on the CPU.
  std::string device_name() const { return cuda_ ? cuda_->gpu().name : ""; }
  ThreadPool& threads() { return threads_; }
  bool has_tokenizer() const { return !bundle_.tokenizer.tokenizer_json.empty(); }
  const Tokenizer& tokenizer() const;
  bool has_chat_template() const;
  bool is_language_model() const;
  void require_language_model() const;
  /// Of a language model that came as ONNX.
  const std::optional<PastInterface>& past() const { return past_; }
  bool is_encoder_decoder() const;
  /// Throws unless it is one of the two.
  int64_t vocabulary() const;
  /// Throws if the model cannot take that many tokens. `what` names them.
  void check_length(int64_t tokens, std::string_view what) const;

  /// Frees what its Programs hold on a GPU. Nothing made from them may be in use.
  void vacate_device();
  /// From now on.
  void use_cpu_alone();

  /// Lets another runtime's threads spin between runs, as they do by default, and tells it the sizes to come. Call it
  /// before any run.
  void tune_other_runtime(std::map<std::string, AxisRange> sizes);

  /// Has runner() skip the tokens that attention_mask hides. Warns if the model does not allow that.
  void skip_padding();
  /// Runs the graph as it is.
  Runner& runner();
  /// The part of an encoder-decoder that needs no decoder tokens.
  std::unique_ptr<Runner> make_encoder();
  /// In seconds.
  double time_run(const std::vector<Tensor>& inputs);

  /// Compiles what the two below need.
  void prepare_generation();
  /// For work that will fill the pages: throws if they cannot fit in memory.
  std::unique_ptr<Decoder> make_decoder(int64_t pages);
  /// For work whose length check_memory() will be told later.
  std::unique_ptr<Decoder> make_unchecked_decoder(int64_t pages);
  std::unique_ptr<Generator> make_generator(int64_t context);
  /// Of the KV cache, on all sides.
  uint64_t bytes_per_page();
  /// Throws unless the bytes that it returns fit beside another model's.
  uint64_t check_memory(int64_t pages, uint64_t taken = 0);

 private:
  void require_generation() const;
  /// The bytes of weights, of the KV cache and of activations.
  std::array<double, 3> memory_for(int64_t pages);

  Bundle bundle_;
  ThreadPool& threads_;
  std::string backend_name_;
  std::optional<PastInterface> past_;
  std::optional<ort::SessionSettings> other_runtime_;
  CpuBackend cpu_;
  std::optional<PimBackend> pim_;
  std::optional<CudaBackend> cuda_;
  mutable std::optional<Tokenizer> tokenizer_;
  std::shared_ptr<const Program> paged_;
  std::shared_ptr<Runner> runner_;
  /// In place of `paged_`, for a graph that takes its past.
  std::optional<PastDecoder> past_decoder_;
};

}  // namespace planish
