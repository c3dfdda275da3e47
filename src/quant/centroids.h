#pragma once

#include "quant/feedback.h"

namespace planish {

/// A codebook that can be searched and trained.
class Centroids {
 public:
  /// By k-means over `vectors`, which lie one after the other and count by their `weights`. The numbers end up rounded
  /// to the type of `stored`, and in it.
  Centroids(const Tensor& stored, int length, std::span<const float> vectors, std::span<const float> weights,
            ThreadPool& threads);

  /// Takes the nearest centroid off `vector`, and gives its index.
  uint32_t subtract_nearest(float* vector) const;

 private:
  uint32_t nearest(const float* vector) const;
  void arrange();

  int length_;
  int64_t count_;
  std::vector<float> numbers_;
  /// For each panel of centroids: half of each one's squared length, and then its elements.
  std::vector<Lanes> panels_;
};

}  // namespace planish
