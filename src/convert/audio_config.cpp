#include "convert/audio_config.h"

#include "models/config.h"

namespace planish {

Framing framing_of_checkpoint(const Path& folder, int64_t bins, int64_t frames) {
  // Newer transformers saves it as a section of the processor's file.
  const Path whole = folder / "processor_config.json";
  const Path alone = folder / "preprocessor_config.json";
  const bool is_nested = exists(whole) && Config::read(whole).has("feature_extractor");
  if (!is_nested && !exists(alone)) return {};
  const Config config = is_nested ? Config::read(whole).section("feature_extractor") : Config::read(alone);

  if (config.text("feature_extractor_type", "WhisperFeatureExtractor") != "WhisperFeatureExtractor")
    config.refuse("feature_extractor_type", "planish has only Whisper's features");
  for (const char* key : {"dither", "padding_value"})
    if (config.size(key, 0, 0) != 0) config.refuse(key, "it must be 0");
  if (config.text("padding_side", "right") != "right") config.refuse("padding_side", "planish pads on the right");
  const Framing framing{config.size("sampling_rate", 16000), config.size("n_fft", 400), config.size("hop_length", 160)};
  if (!framing.is_usable()) config.refuse("n_fft", "it, sampling_rate or hop_length is out of range");
  if (config.size("feature_size", 80) != bins) config.refuse("feature_size", "the model takes another number of bins");
  if (config.size("chunk_length", 30) * framing.rate != frames * framing.hop)
    config.refuse("chunk_length", "the model takes another length of sound");
  return framing;
}

}  // namespace planish
