#include "media/audio.h"

#include "base/error.h"

#if PLANISH_WITH_MEDIA
#include <sndfile.h>
#include <soxr.h>

#include <cmath>
#include <numeric>

#include "base/tensor.h"

namespace planish {
namespace {

constexpr int kLowestRate = 1000;
constexpr int kHighestRate = 768'000;
constexpr int64_t kFramesPerRead = 1 << 14;

// Its message has its own next step, since another format would not help.
struct SoundPastLimit : Error {
  using Error::Error;
};

void check_sound_length(int64_t samples, int64_t rate) {
  if (samples > kMaxAudioHours * 3600 * rate)
    fail<SoundPastLimit>("it is longer than {} hours. Cut it into parts.", kMaxAudioHours);
}

std::vector<float> decode_audio(const Path& path, int64_t rate) {
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
  if (!file) fail("{}", sf_strerror(nullptr));
  if (info.samplerate < kLowestRate || info.samplerate > kHighestRate)
    fail<SoundPastLimit>("it has {} samples a second, and planish reads {} to {}. Resample it to {}.", info.samplerate,
                         kLowestRate, kHighestRate, rate);
  // A pipe's header may claim any length, and a stream's may give none.
  if (info.seekable && info.frames != SF_COUNT_MAX) check_sound_length(info.frames, info.samplerate);
  soxr_error_t fault = nullptr;
  const std::unique_ptr<soxr, decltype(&soxr_delete)> resampler(
      soxr_create(info.samplerate, static_cast<double>(rate), 1, &fault, nullptr, nullptr, nullptr), soxr_delete);
  if (fault) fail("{}", fault);

  std::vector<float> samples;
  std::vector<float> frames(kFramesPerRead * info.channels);
  std::vector<float> resampled(2 * ceil_div(kFramesPerRead * rate, info.samplerate));
  for (int64_t count = 1, made = 1; count > 0 || made > 0;) {
    check_interrupt();
    count = sf_readf_float(file.get(), frames.data(), kFramesPerRead);
    if (sf_error(file.get())) fail("{}", sf_strerror(file.get()));
    for (int64_t frame = 0; frame < count; ++frame) {
      const float* channels = &frames[frame * info.channels];
      frames[frame] = std::accumulate(channels, channels + info.channels, 0.0F) / static_cast<float>(info.channels);
      if (!std::isfinite(frames[frame])) fail("a sample is not a number");
    }
    size_t done = 0;  // without input, it gives what it has kept back
    fault = soxr_process(resampler.get(), count ? frames.data() : nullptr, count, nullptr, resampled.data(),
                         resampled.size(), &done);
    if (fault) fail("{}", fault);
    made = static_cast<int64_t>(done);
    samples.insert(samples.end(), resampled.begin(), resampled.begin() + made);
    check_sound_length(std::ssize(samples), rate);
  }
  if (samples.empty()) fail("it holds no sound");
  return samples;
}

}  // namespace

std::vector<float> read_audio(const Path& path, int64_t rate) {
  try {
    return decode_audio(path, rate);
  } catch (const SoundPastLimit& error) {
    fail("cannot read the audio {}: {}", path.string(), error.what());
  } catch (const Error& error) {
    std::string_view cause = error.what();
    if (cause.ends_with('.')) cause.remove_suffix(1);
    fail("cannot read the audio {}: {}. Give a WAV, FLAC, Ogg or MP3 file.", path.string(), cause);
  }
}

}  // namespace planish

#else

std::vector<float> planish::read_audio(const Path& path, int64_t) {
  fail("cannot read {}: this build has no audio decoders. Give input_features as a tensor.", path.string());
}

#endif
