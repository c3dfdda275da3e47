#pragma once

#include "ir/vptq_matrix.h"
#include "quant/centroids.h"
#include "quant/sweep.h"

namespace planish {

/// The forms that a matrix of that shape may take, in no order.
std::vector<Encoding> vptq_encodings(const std::vector<int64_t>& shape);
/// About the share of a Gaussian row's power that the form misses.
double vptq_error(const VptqForm& form);

/// VPTQ. A vector lies in one column, and so has one cost, which makes its nearest centroid the best within the sweep.
/// The form has one group, normalizes, and has vectors that divide a panel. The weight may have no transform.
class VptqRounder final : public Rounder {
 public:
  /// Normalizes the columns, takes the costliest as outliers, and trains the codebooks with the costs as weights.
  /// `examples` are rows like those that it will be asked for.
  VptqRounder(const std::vector<int64_t>& shape, const Encoding& encoding, const EncodedTensor& examples,
              const Feedback& feedback, ThreadPool& threads);

  void start_row(int64_t, std::span<const float>) override {}
  void round_group(const GroupProblem& problem, Lanes* rounded) override;
  Constant result() const { return result_; }
  /// What a sweep asked for, which corrections and feedback have moved away from the weights. Of a large matrix, only
  /// some panels. Empty without feedback.
  const Tensor& targets() const { return targets_; }

 private:
  struct Vectors {
    std::vector<float> numbers;
    std::vector<float> weights;
  };

  void normalize(const EncodedTensor& weight);
  void place_columns();
  /// About `most` normalized ones, from the places `first` to `end`.
  Vectors sampled(const EncodedTensor& weight, int length, int64_t first, int64_t end, int64_t most) const;
  /// Stores the codes of a normalized column of a panel, and leaves what they miss.
  void code_column(int64_t first_row, int64_t place, Lanes& numbers) const;

  Constant result_;
  VptqMatrix matrix_;
  Tensor targets_;
  int64_t kept_stride_;  // in rows
  // By column.
  std::vector<float> costs_;
  std::vector<float> scales_;
  std::vector<float> offsets_;
  std::vector<int64_t> places_;
  std::optional<Centroids> centroids_;
  std::optional<Centroids> residuals_;
  std::optional<Centroids> outliers_;
};

}  // namespace planish
