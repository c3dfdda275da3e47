#pragma once

#include <array>

#include "base/error.h"
#include "compiler/paging.h"
#include "runtime/executor.h"
#include "runtime/kv_cache.h"
#include "runtime/sampler.h"

namespace planish {

/// Extends any number of sequences in one run of a paged Program.
class Decoder {
 public:
  /// Long prompts go in steps of this many tokens, which bounds the memory for activations. A device takes more, since
  /// each step expands its weights.
  static int64_t prompt_chunk(const Program& program) { return program.device ? 2048 : 256; }
  /// Where logits are to be. Sampler reads them from anywhere.
  enum class Delivery : uint8_t { to_host, anywhere };

  struct Extension {
    Sequence* sequence;
    std::span<const TokenId> tokens;
    /// How many of the last tokens need logits.
    int64_t wanted = 1;
  };

  Decoder(std::shared_ptr<const Program> paged, ThreadPool& threads, int64_t pages);

  int64_t vocabulary() const { return *executor_.program().outputs[0].type.shape[2].known(); }
  KvCache& cache() { return cache_; }
  Executor& executor() { return executor_; }

  /// Gives the decoder of an encoder-decoder the encoder's results, which must outlast its steps.
  void attend_to(Views encoded);
  /// If this throws, the sequences keep the tokens that they had.
  Logits step(std::span<const Extension> extensions, Delivery delivery = Delivery::to_host);
  Logits step(const Extension& extension, Delivery delivery = Delivery::to_host) {
    return step(std::span(&extension, 1), delivery);
  }
  /// Any number of tokens, with logits for the last if they are wanted.
  Logits feed(Sequence& sequence, std::span<const TokenId> tokens, bool want_logits = true,
              Delivery delivery = Delivery::to_host);

 private:
  void describe(std::span<const Extension> extensions);

  Executor executor_;
  KvCache cache_;
  std::array<std::vector<int64_t>, kPagedFirstPages> indices_;
  std::array<int64_t, 2> token_shape_{1, 0};
  std::array<int64_t, 2> table_shape_{};
  std::array<int64_t, 1> rows_shape_{};
  std::vector<TensorView> inputs_;
  std::vector<Tensor> encoded_on_device_;
  Arena downloaded_;
};

/// Throws if the model has no embedding for one of the tokens.
template <class Id>
void check_token_ids(std::span<const Id> tokens, int64_t vocabulary) {
  for (const Id token : tokens)
    if (token < 0 || token >= vocabulary)
      fail("the token id {} is outside the model's vocabulary of {}. Check that the tokenizer belongs to this model.",
           token, vocabulary);
}

}  // namespace planish
