#pragma once

#include <map>

#include "eval/scoring.h"

namespace planish {

/// Scores the outputs of a model that is no language model, sample by sample.
class SampleScorer {
 public:
  /// The output called logits, or else the first, is the one that labels are for. `named_classes`, unless 0, is how
  /// many classes the labels were numbered among.
  SampleScorer(const std::vector<std::string>& output_names, int64_t named_classes);

  /// `reference` and `labels` may be empty. Throws if an output holds NaN.
  void add(std::span<const Tensor> outputs, std::span<const Tensor> reference, std::span<const double> labels);
  /// For a sample whose label is for a number that is not among its outputs.
  void rank(double predicted, double label);
  Scores scores() const;
  /// Why labels were given and not scored, or empty.
  const std::string& label_fault() const { return label_fault_; }

 private:
  /// An output of one number passes through 0, so its errors are set against its size over all samples.
  struct LoneNumber {
    std::vector<std::pair<size_t, double>> errors;  ///< With their places in `worst_errors_`.
    double squares = 0;
  };

  bool holds_classes(const Tensor& output) const;
  void compare_numbers(std::span<const Tensor> outputs, std::span<const Tensor> reference);
  std::optional<Estimate> relative_error() const;
  void compare_choices(const Tensor& output, const Tensor& expected);
  void score_labels(const Tensor& output, std::span<const double> labels);

  std::vector<std::string> names_;
  size_t scored_;
  int64_t named_classes_;
  int64_t count_ = 0;
  WindowedMean accuracy_, divergence_, agreement_;
  std::vector<double> worst_errors_;
  std::map<size_t, LoneNumber> lone_numbers_;
  std::vector<double> predicted_numbers_, labelled_numbers_;
  std::string label_fault_;
};

/// The length of the error over that of `expected`. Another shape, as when a detector keeps other boxes, gives 1.
double relative_distance(const Tensor& output, const Tensor& expected);

}  // namespace planish
