#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace planish {

/// Applied in the order of transformers: penalty, temperature, top-k, top-p, min-p.
struct Sampling {
  double temperature = 0.7;  ///< 0 always takes the likeliest token.
  int64_t top_k = 0;         ///< 0 keeps all.
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;  ///< On every token of the prompt and the reply so far.
  std::optional<uint64_t> seed;   ///< Random if absent.
};

struct GenerateOptions {
  int64_t max_tokens = 256;
  Sampling sampling;
  /// The text ends before the first of these.
  std::vector<std::string> stop;
  bool ignore_end_of_text = false;
  /// Called with each piece of text as it becomes certain. Every piece is valid UTF-8.
  std::function<void(std::string_view)> on_text;
  /// Checks several proposed tokens in one step, where that pays: those that would repeat an earlier passage, and a
  /// draft's. Each token is still drawn from the model's own distribution, with the same random numbers.
  bool speculate = true;
};

enum class StopReason : uint8_t { end_of_text, stop_string, max_tokens, context_full };

struct Generation {
  std::string text;
  /// With the token that ended the text, if one did.
  std::vector<int32_t> ids;
  std::vector<int32_t> prompt_ids;
  StopReason stop_reason = StopReason::max_tokens;
  /// 0 if there was too little to time, or the back end is simulated.
  double prompt_tokens_per_s = 0;
  double decode_tokens_per_s = 0;
  /// Of speculation. Each accepted token saved a step.
  int64_t proposed_tokens = 0;
  int64_t accepted_tokens = 0;
};

struct TranscribeOptions {
  std::string language;    ///< That of the speech, as a code such as "de". Empty to detect it.
  bool translate = false;  ///< Into English.
};

struct Transcript {
  std::string text;
  std::string language;
  std::vector<int32_t> ids;  ///< Of the text alone.
};

}  // namespace planish
