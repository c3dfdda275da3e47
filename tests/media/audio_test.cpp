#include "media/audio.h"

#include <cmath>
#include <cstring>
#include <numbers>
#include <random>

#include "media/log_mel.h"
#include "support/testing.h"

namespace planish {
namespace {

double tone_at(double hertz, int64_t sample, int64_t rate) {
  return std::sin(2 * std::numbers::pi * hertz * static_cast<double>(sample) / static_cast<double>(rate));
}

// A second of a tone at half of full scale on the left, and silence on the right.
std::string stereo_wav(uint32_t rate) {
  std::string bytes;
  const auto put = [&](auto... numbers) {
    (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  };
  bytes += "RIFF";
  put(36 + 4 * rate);
  bytes += "WAVEfmt ";
  put(16, int16_t{1}, int16_t{2}, rate, 4 * rate, int16_t{4}, int16_t{16});
  bytes += "data";
  put(4 * rate);
  for (uint32_t i = 0; i < rate; ++i) put(static_cast<int16_t>(std::lrint(16384 * tone_at(440, i, rate))), int16_t{0});
  return bytes;
}

bool lacks_decoders() {
  return error_of([] { read_audio("", 16000); }).find("this build") != std::string::npos;
}

TEST(Audio, IsMixedDownAndResampled) {
  if (lacks_decoders()) GTEST_SKIP();
  const TemporaryFolder folder;
  for (const uint32_t rate : {8000, 16000, 44100, 96000}) {
    const std::vector<float> samples = read_audio(folder.write("a.wav", stereo_wav(rate)), 16000);
    ASSERT_EQ(samples.size(), 16000);
    // Within a few steps of 16 bits, away from the ends, where the filter rings.
    for (int i = 1000; i < 15000; ++i) ASSERT_NEAR(samples[i], tone_at(440, i, 16000) / 4, 1e-4) << rate;
  }
}

TEST(Audio, ARateOrALengthPastTheLimitIsRefused) {
  if (lacks_decoders()) GTEST_SKIP();
  const TemporaryFolder folder;
  const auto refusal = [&](uint32_t rate, uint32_t frames) {
    std::string header = stereo_wav(1).substr(0, 44);
    const uint32_t bytes = 4 * frames;
    for (const auto& [at, number] : {std::pair{4, 36 + bytes}, {24, rate}, {28, 4 * rate}, {40, bytes}})
      std::memcpy(&header[at], &number, sizeof number);
    const Path path = folder.write("a.wav", header);
    resize_file(path, header.size() + bytes);  // a hole, which takes no disk
    return error_of([&] { read_audio(path, 16000); });
  };
  for (const uint32_t rate : {1000, 768'000}) EXPECT_THAT(refusal(rate, 1000), HasSubstr("nothing was thrown"));
  for (const uint32_t rate : {999, 768'001}) EXPECT_THAT(refusal(rate, 1000), HasSubstr("Resample it to 16000"));
  EXPECT_THAT(refusal(1000, 6 * 3600 * 1000 + 1), HasSubstr("a.wav: it is longer than 6 hours. Cut it"));
}

TEST(Audio, ADamagedFileIsReadOrRefused) {
  const TemporaryFolder folder;
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::string bytes = stereo_wav(2000);
    if (round % 4 == 0) bytes.resize(1 + random() % 100);
    bytes[random() % std::min<size_t>(bytes.size(), 48)] = static_cast<char>(random());
    const std::string error = error_of([&] { read_audio(folder.write("a.wav", bytes), 16000); });
    EXPECT_THAT(error, testing::AnyOf(HasSubstr("a.wav"), HasSubstr("nothing was thrown")));
  }
}

TEST(LogMel, AToneFillsItsOwnBin) {
  ThreadPool threads(1);
  std::vector<float> samples(4000);
  for (int i = 0; i < 4000; ++i) samples[i] = static_cast<float>(tone_at(1000, i, 16000));
  const Tensor features = log_mel_spectrogram(samples, {16000, 400, 160}, 80, threads);
  ASSERT_THAT(features.shape(), ElementsAre(80, 25));
  std::vector<float> frame(80);
  for (int bin = 0; bin < 80; ++bin) frame[bin] = features.values<float>()[bin * 25 + 12];
  // 1 kHz is mel 15 of 45.2, and bin b peaks at (b + 1) / 81 of that.
  EXPECT_EQ(std::ranges::max_element(frame) - frame.begin(), 26);
  EXPECT_NEAR(std::ranges::max(features.values<float>()) - frame[79], 2, 1e-6);
}

}  // namespace
}  // namespace planish
