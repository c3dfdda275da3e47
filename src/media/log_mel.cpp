#include "media/log_mel.h"

#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "base/error.h"

namespace planish {
namespace {

using Complex = std::complex<double>;

constexpr double kHighestHertz = 8000;
constexpr double kLeastPower = 1e-10;
constexpr float kDecadesKept = 8;

// Slaney's scale: linear up to 1 kHz, which is mel 15, and logarithmic above.
double hertz_at(double mel) { return mel < 15 ? mel * 200 / 3 : 1000 * std::pow(6.4, (mel - 15) / 27); }

/// A triangle of unit area, over the frequencies from `first` on.
struct MelFilter {
  int64_t first = 0;
  std::vector<double> weights;
};

std::vector<MelFilter> mel_filters(const Framing& framing, int64_t bins) {
  const double step = (15 + 27 * std::log(kHighestHertz / 1000) / std::log(6.4)) / static_cast<double>(bins + 1);
  const int64_t last = framing.window / 2;
  std::vector<MelFilter> filters(bins);
  for (double mel = 0; MelFilter & filter : filters) {
    const double low = hertz_at(mel), peak = hertz_at(mel + step), high = hertz_at(mel + 2 * step);
    for (int64_t index = 0; index <= last; ++index) {
      const double hertz = static_cast<double>(index * framing.rate) / static_cast<double>(2 * last);
      if (hertz <= low)
        filter.first = index + 1;
      else if (hertz < high)
        filter.weights.push_back(std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak)) * 2 /
                                 (high - low));
    }
    mel += step;
  }
  return filters;
}

// The Fourier transform of every `stride`th element, halved for as long as the length is even. `turns` go once round.
void transform(const double* x, int64_t stride, std::span<const Complex> turns, std::span<Complex> out) {
  const int64_t count = std::ssize(out);
  if (count % 2) {
    for (int64_t k = 0; k < count; ++k) {
      Complex sum = 0;
      for (int64_t i = 0, turn = 0; i < count; ++i, turn += turn + k < count ? k : k - count)
        sum += x[i * stride] * turns[turn * stride];
      out[k] = sum;
    }
    return;
  }
  const int64_t half = count / 2;
  transform(x, 2 * stride, turns, out.first(half));
  transform(x + stride, 2 * stride, turns, out.last(half));
  for (int64_t k = 0; k < half; ++k) {
    const Complex odd = out[half + k] * turns[k * stride];
    out[half + k] = out[k] - odd;
    out[k] += odd;
  }
}

}  // namespace

Tensor log_mel_spectrogram(std::span<const float> samples, const Framing& framing, int64_t bins, ThreadPool& threads) {
  const int64_t length = std::ssize(samples);
  const int64_t window = framing.window;
  PLANISH_CHECK(framing.is_usable() && length > window);
  const std::vector<MelFilter> filters = mel_filters(framing, bins);
  std::vector<Complex> turns(window);
  for (int64_t i = 0; i < window; ++i)
    turns[i] = std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(window));

  const int64_t frames = length / framing.hop;
  Tensor features(DType::f32, {bins, frames});
  const std::span<float> all = features.values<float>();
  std::vector<std::vector<double>> windowed(threads.size(), std::vector<double>(window));
  std::vector<std::vector<Complex>> spectra(threads.size(), std::vector<Complex>(window));
  threads.for_each(frames, [&](int64_t frame, int thread) {
    check_interrupt();
    for (int64_t i = 0; i < window; ++i) {
      const int64_t place = std::abs(frame * framing.hop - window / 2 + i);  // both ends are mirrored
      windowed[thread][i] = samples[std::min(place, 2 * (length - 1) - place)] * (1 - turns[i].real()) / 2;
    }
    transform(windowed[thread].data(), 1, turns, spectra[thread]);
    for (int64_t bin = 0; bin < bins; ++bin) {
      double power = 0;
      for (int64_t index = filters[bin].first; const double weight : filters[bin].weights)
        power += weight * std::norm(spectra[thread][index++]);
      all[bin * frames + frame] = static_cast<float>(std::log10(std::max(power, kLeastPower)));
    }
  });
  const float floor = std::ranges::max(all) - kDecadesKept;
  for (float& feature : all) feature = (std::max(feature, floor) + 4) / 4;
  return features;
}

}  // namespace planish
