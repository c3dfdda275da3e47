#pragma once

#include "api/engine.h"
#include "calib/text_data.h"
#include "runtime/transcriber.h"

namespace planish {

/// Generates with an encoder-decoder, from text or from sound.
class EncoderDecoder {
 public:
  EncoderDecoder(Engine& engine, int64_t context);

  void profile_into(Profile* profile);
  Generation answer(std::vector<TokenId> prompt, const GenerateOptions& options);
  Transcript transcribe(const Path& audio, const TranscribeOptions& options);

  /// For an encoder-decoder: each line of `text`, or each sound in the folder at `path`, with the model's own greedy
  /// answer as the decoder's tokens. Otherwise nothing. `engine` must outlast it.
  static BatchSource answered_samples(Engine& engine, const Path& path, const TextData* text);

 private:
  bool takes_sound() const { return engine_.bundle().facts.framing.rate > 0; }
  Transcriber transcriber();
  Batch sample_of_text(const std::string& text);
  Batch sample_of_sound(const Path& audio);

  Engine& engine_;
  std::unique_ptr<Runner> encoder_;
  std::unique_ptr<Generator> generator_;
};

}  // namespace planish
