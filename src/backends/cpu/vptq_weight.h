#pragma once

#include "backends/cpu/layouts.h"
#include "ir/vptq_matrix.h"

namespace planish::cpu {

/// A VptqMatrix whose centroids are floats, in whole vectors of four. The indices stay where they are.
class VptqWeight {
 public:
  explicit VptqWeight(const EncodedTensor& weight);
  VptqWeight(const VptqWeight&) = delete;
  VptqWeight& operator=(const VptqWeight&) = delete;

  /// The products of one row with the `count` outputs from `first` on, without expanding them.
  void multiply(const float* x, int64_t first, int64_t count, float* y) const;
  /// The columns from `first` to `end` of the strip that starts at `output`, as [columns][kStripWidth].
  void expand(int64_t output, int64_t first, int64_t end, float* strip) const;

 private:
  using Four = float __attribute__((vector_size(16)));
  static constexpr int kMostFours = VptqForm::kLongestVector / 4;

  struct Codebook {
    Codebook(const Tensor& stored, int length);
    const Four* operator[](int64_t index) const { return &entries[index * fours]; }

    int64_t fours;
    std::vector<Four> entries;
  };

  /// Calls `body(index, vector)` for `count` fields of a stream.
  template <int kFours, class Body>
  void for_vectors(int64_t group, int64_t vector_row, int64_t first, int64_t count, const Body& body) const;
  /// Calls `body(place, group, first field, count)` for the places from `first` to `end` that are no outliers.
  template <class Body>
  void for_groups(int64_t first, int64_t end, const Body& body) const;
  template <int kFours>
  void add_products(const float* scaled, int64_t first_place, int64_t end_place, int64_t first, int64_t count,
                    float* y) const;
  template <int kFours>
  void expand_column(int64_t place, int64_t output, int64_t count, float* out) const;
  float outlier(int64_t row, int64_t place) const;

  EncodedTensor weight_;
  VptqMatrix matrix_;
  int64_t group_size_;
  Codebook centroids_;
  Codebook residuals_;
  Codebook outliers_;
  // By column.
  std::vector<float> scales_;
  std::vector<float> offsets_;
  std::vector<int32_t> places_;
};

}  // namespace planish::cpu
