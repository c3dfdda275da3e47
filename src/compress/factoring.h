#pragma once

#include "calib/block_walk.h"
#include "compress/step.h"

namespace planish::compression {

/// A layer after its Step. Matrices are f32, with their columns in the order of Patches.
struct Factors {
  Step step;
  /// [rank, the inputs that it reads]. Empty for pruning, which has the channels that stay, in order.
  Tensor first;
  std::vector<int64_t> channels;
  Tensor second;
  Tensor bias;
  /// One matrix of the layer's own shape that does the same.
  Tensor whole;
};

/// Every method narrows the layer's input by one matrix, which it applies to the whole window, to each of its columns
/// or to each tap. The methods differ only in how they choose that. What reads the narrow values is then fitted by
/// least squares to the outputs that the source model gives.
class Factoring {
 public:
  /// `statistics` are of the layer's rows with a 1 after each, and are finite. `bias` may be empty.
  Factoring(Method method, FilterShape shape, const Tensor& weight, const Tensor& bias, const TapStatistics& statistics,
            Compute compute);
  ~Factoring();

  /// About the share of the output's variance that is lost at that rank.
  double error(int64_t rank) const;
  Factors at(int64_t rank) const;

 private:
  struct Problem;
  std::unique_ptr<Problem> problem_;
};

}  // namespace planish::compression
