#pragma once

#include <map>

#include "media/log_mel.h"
#include "runtime/generator.h"

namespace planish {

/// The tokens that steer Whisper, from its generation_config.json.
struct SpeechTokens {
  SpeechTokens(const std::string& generation_config, const std::string& origin, int64_t start_token,
               int64_t vocabulary);

  TokenId start = 0;
  TokenId end = 0;            ///< Text lies below it.
  TokenId no_timestamps = 0;  ///< Timestamps lie above it.
  /// By their codes. Empty for a model that knows only English.
  std::map<std::string, TokenId> languages;
  std::map<std::string, TokenId> tasks;
  /// What a fine-tuned model asks for; the language may be empty.
  std::string language;
  std::string task = "transcribe";
  std::vector<TokenId> suppressed;
  std::vector<TokenId> suppressed_first;
  std::optional<int64_t> latest_first_timestamp;
};

/// Turns sound into text, greedily. Sound that is longer than the encoder's window is taken a window at a time, each
/// starting where the model's timestamps say that its last whole phrase ended.
class Transcriber {
 public:
  /// The encoder takes f32 `features`, which are [batch, bins, frames].
  Transcriber(Runner& encoder, const Shape& features, Generator& generator, const Tokenizer& tokenizer,
              SpeechTokens tokens, Framing framing, ThreadPool& threads);

  Transcript transcribe(std::vector<float> samples, const TranscribeOptions& options);
  /// The encoder's input for the sound's first window, and the decoder's tokens for it, with those that steer it.
  std::pair<Tensor, std::vector<TokenId>> first_window(std::vector<float> samples);

 private:
  Tensor features_of(std::vector<float> samples) const;
  Tensor encode(const Tensor& features, int64_t first_frame);
  std::string detect_language();
  std::vector<TokenId> prompt_for(const TranscribeOptions& options, std::string& language);
  std::vector<TokenId> decode(std::vector<TokenId> prompt, bool with_timestamps);

  Runner& encoder_;
  Generator& generator_;
  const Tokenizer& tokenizer_;
  SpeechTokens tokens_;
  Framing framing_;
  ThreadPool& threads_;
  int64_t bins_;
  int64_t window_frames_;
};

}  // namespace planish
