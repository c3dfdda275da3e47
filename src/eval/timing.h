#pragma once

#include "runtime/decoder.h"
#include "runtime/kv_cache.h"

namespace planish {

struct Workload {
  int64_t batch = 1;
  int64_t prompt_tokens = 0;
  int64_t new_tokens = 0;
  /// Tokens that are in the cache before either is timed.
  int64_t depth = 0;

  int64_t longest_sequence() const { return depth + std::max(prompt_tokens, new_tokens); }
  int64_t pages() const { return batch * pages_for(longest_sequence()); }
};

/// Seeded tokens, for work whose speed does not depend on them.
std::vector<TokenId> random_tokens(int64_t count, int64_t vocabulary);

/// Times a prompt and decoding apart, each from `depth`, as llama-bench does. Sampling is left out.
class GenerationTimer {
 public:
  GenerationTimer(Decoder& decoder, const Workload& workload);

  /// Tokens a second over all sequences.
  double time_prompt();
  /// Likewise. Appends the seconds of each step to `steps`.
  double time_decoding(std::vector<double>& steps);

 private:
  void rewind();

  Decoder& decoder_;
  Workload workload_;
  std::vector<TokenId> tokens_;
  std::vector<Sequence> sequences_;
};

/// By linear interpolation; 0 for no values.
double percentile(std::vector<double> values, double share);

/// The norm of the difference over the norm of `expected` about its mean. Throws if either is not finite.
double relative_difference(std::span<const float> logits, std::span<const float> expected);

}  // namespace planish
