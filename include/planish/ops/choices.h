#pragma once

#include "planish/ops/enums.h"

// Routing and sampling. Random numbers are those of glibc's rand(), which is seeded again for each call.

namespace planish::ops {

/// experts, idx -> token_index, cum_sum, original_index, valid?. It sorts the choices by expert, stably. With
/// `device_expert` it keeps only those experts' choices, fills up with zeros, and gives their number as valid.
struct GatingParam {
  int64_t topk_expert_num = 1;  ///< for each token
  int64_t cum_sum_num = 0;      ///< all the experts, or 0 to sort without counting
  bool cum_sum_int64 = false;
  std::vector<int64_t> device_expert;
  PLANISH_FIELDS(GatingParam, topk_expert_num, cum_sum_num, cum_sum_int64, device_expert)
};

/// probs [B, V] -> int32 [B, num_samples], drawn with replacement. All rows share the random numbers.
struct MultinomialParam {
  int64_t num_samples = 1;
  int64_t rand_seed = 0;  ///< 0xFFFFFFFF for the clock
  PLANISH_FIELDS(MultinomialParam, num_samples, rand_seed)
};

/// Draws from the likeliest of probs [B, V] -> index, its probability, and in the LOGPROBS modes those of the
/// candidates. The token whose running sum reaches p is left out. The BATCH modes keep k + 1 tokens, and their equals.
///
/// - SINGLE_TOPK: probs, p
/// - MULTINOMIAL: probs, k, p; with LOGPROBS also the uniform numbers u
/// - EXPONENTIAL: probs, k, p, and the noise e, by sorted place
struct TopkToppSamplingParam {
  PLANISH_ENUM(TopkToppSamplingType, SAMPLING_UNDEFINED = -1, SINGLE_TOPK_SAMPLING, BATCH_TOPK_MULTINOMIAL_SAMPLING,
               BATCH_TOPK_EXPONENTIAL_SAMPLING, BATCH_TOPK_MULTINOMIAL_LOGPROBS_SAMPLING,
               BATCH_TOPK_EXPONENTIAL_LOGPROBS_SAMPLING, SAMPLING_MAX)

  TopkToppSamplingType topk_topp_sampling_type = SINGLE_TOPK_SAMPLING;
  std::vector<int64_t> rand_seeds;  ///< one for each row
  int64_t rand_seed = 0;
  int64_t topk = 100;
  int64_t log_probs_size = 0;
  PLANISH_FIELDS(TopkToppSamplingParam, topk_topp_sampling_type, rand_seeds, rand_seed, topk, log_probs_size)
};

}  // namespace planish::ops
