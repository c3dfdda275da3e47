#pragma once

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "convert/bundle.h"
#include "planish/model.h"
#include "runtime/generator.h"

namespace planish {

/// A Bundle on a back end, with what is made from it on first use.
class Engine {
 public:
  /// A GPU keeps room for the keys and values of `context` tokens; 0 for a usual number.
  Engine(Bundle bundle, ThreadPool& threads, const RuntimeOptions& options, int64_t context = 0);

  /// Throws for a back end that this build or this machine lacks.
  static void check_backend(const RuntimeOptions& options);

  const Bundle& bundle() const { return bundle_; }
  Backend& backend() { return cuda_ ? static_cast<Backend&>(*cuda_) : cpu_; }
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
  bool is_encoder_decoder() const;
  /// Throws unless it is one of the two.
  int64_t vocabulary() const;
  /// Throws if the model cannot take that many tokens. `what` names them.
  void check_length(int64_t tokens, std::string_view what) const;

  /// Frees what its Programs hold on a GPU. Nothing made from them may be in use.
  void vacate_device();
  /// From now on.
  void use_cpu_alone();

  /// Has executor() skip the tokens that attention_mask hides. Warns if the model does not allow that.
  void skip_padding();
  /// Runs the graph as it is.
  Executor& executor();
  /// In seconds.
  double time_run(const std::vector<Tensor>& inputs);

  const std::shared_ptr<const Program>& paged_program();
  /// For work that will fill the pages: throws if they cannot fit in memory.
  std::unique_ptr<Decoder> make_decoder(int64_t pages);
  std::unique_ptr<Generator> make_generator(int64_t context);
  /// Throws unless the bytes that it returns fit beside another model's.
  uint64_t check_memory(int64_t pages, uint64_t taken = 0);

 private:
  void require_generation() const;

  Bundle bundle_;
  ThreadPool& threads_;
  CpuBackend cpu_;
  std::optional<CudaBackend> cuda_;
  mutable std::optional<Tokenizer> tokenizer_;
  std::shared_ptr<const Program> paged_;
  std::optional<Executor> executor_;
};

}  // namespace planish
