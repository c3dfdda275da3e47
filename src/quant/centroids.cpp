#include "quant/centroids.h"

#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "quant/lane_vector.h"

namespace planish {
namespace {

using cpu::kPanelWidth;

// The nearest has the least |c|^2 / 2 - x.c.
PLANISH_ALSO_FOR_AVX2 uint32_t nearest_in_panels(std::span<const Lanes> panels, int length, const float* vector) {
  LaneVector least = INFINITY;
  LaneVector firsts = 0;
  float first = 0;
  for (size_t at = 0; at < panels.size(); at += length + 1, first += kPanelWidth) {
    LaneVector scores = panels[at];
    for (int element = 0; element < length; ++element)
      scores = scores - vector[element] * LaneVector(panels[at + 1 + element]);
    firsts = if_less(scores, least, first, firsts);
    least = lesser(scores, least);
  }
  const Lanes scores = least.lanes();
  const auto lane = std::ranges::min_element(scores) - scores.begin();
  return static_cast<uint32_t>(firsts.lanes()[lane]) + lane;
}

// Draws without putting back. The best codebook's density goes with this power of the weight, and Lloyd's rounds move
// centroids too little to find that by themselves.
std::vector<uint32_t> drawn_in_order(std::span<const float> weights, int length) {
  std::mt19937 random(1);
  std::vector<double> waits;
  for (const float weight : weights)
    waits.push_back(-std::log((static_cast<double>(random()) + 0.5) * 0x1p-32) /
                    std::pow(weight, length / (length + 2.0)));
  std::vector<uint32_t> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t at) { return waits[at]; });
  return order;
}

}  // namespace

Centroids::Centroids(const Tensor& stored, int length, std::span<const float> vectors, std::span<const float> weights,
                     ThreadPool& threads)
    : length_(length), count_(stored.size() / length), numbers_(stored.size()) {
  constexpr int kRounds = 16;
  constexpr int64_t kVectorsInTask = 1024;
  const std::vector<uint32_t> seeds = drawn_in_order(weights, length);
  size_t next_seed = 0;
  std::vector<uint32_t> owners(weights.size());
  std::vector<double> sums(numbers_.size());
  std::vector<double> totals(count_);
  for (int round = 0;; ++round) {
    // One that has no vectors, as all have at first, starts again from a fresh one.
    for (int64_t index = 0; index < count_; ++index) {
      const float* fresh = totals[index] > 0 ? nullptr : &vectors[size_t{seeds[next_seed++ % seeds.size()]} * length];
      for (int64_t at = index * length; at < (index + 1) * length; ++at)
        numbers_[at] = fresh ? *fresh++ : static_cast<float>(sums[at] / totals[index]);
    }
    if (round == kRounds) break;
    arrange();
    threads.for_each(ceil_div(std::ssize(owners), kVectorsInTask), [&](int64_t task, int) {
      check_interrupt();
      for (int64_t at = task * kVectorsInTask; at < std::min(std::ssize(owners), (task + 1) * kVectorsInTask); ++at)
        owners[at] = nearest(&vectors[at * length]);
    });
    std::ranges::fill(sums, 0);
    std::ranges::fill(totals, 0);
    for (size_t at = 0; at < owners.size(); ++at) {
      totals[owners[at]] += weights[at];
      for (int element = 0; element < length; ++element)
        sums[owners[at] * length + element] += double{weights[at]} * vectors[at * length + element];
    }
  }
  convert_elements(numbers_.data(), DType::f32, stored.data(), stored.dtype(), stored.size());
  convert_elements(stored.data(), stored.dtype(), numbers_.data(), DType::f32, stored.size());
  arrange();
}

void Centroids::arrange() {
  panels_.assign(ceil_div(count_, kPanelWidth) * (length_ + 1), {});
  for (int64_t index = 0; index < round_up(count_, kPanelWidth); ++index) {
    Lanes* panel = &panels_[index / kPanelWidth * (length_ + 1)];
    float& half_square = panel[0][index % kPanelWidth] = index < count_ ? 0 : INFINITY;
    for (int element = 0; index < count_ && element < length_; ++element) {
      const float number = panel[1 + element][index % kPanelWidth] = numbers_[index * length_ + element];
      half_square += number * number / 2;
    }
  }
}

uint32_t Centroids::nearest(const float* vector) const { return nearest_in_panels(panels_, length_, vector); }

uint32_t Centroids::subtract_nearest(float* vector) const {
  const uint32_t index = nearest(vector);
  for (int element = 0; element < length_; ++element) vector[element] -= numbers_[index * length_ + element];
  return index;
}

}  // namespace planish
