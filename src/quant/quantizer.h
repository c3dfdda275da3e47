#pragma once

#include "quant/sites.h"

namespace planish {

/// All may be empty, which leaves the methods that need no data.
struct Calibration {
  /// For the statistics that weights are rounded with.
  std::vector<Sample> samples;
  /// Fewer, for a trial rounding, and other data on which to see what that does to the output.
  std::vector<Sample> trial_samples;
  Sample probe;
};

/// Turns a graph into a quantized one, by a recipe.
class Quantizer {
 public:
  Quantizer(const Graph& model, Recipe recipe);

  /// The result at its smallest, with constants that have sizes but no meaningful data. `model` needs none either.
  Graph sketch() const;
  /// What the weights that the recipe rounds take in sketch(), and how many they are.
  uint64_t sketch_weight_bytes() const;
  int64_t weight_count() const;
  /// The largest Hessian, in elements a side.
  int64_t widest_input() const;

  /// Without fixed weights in the recipe, spends up to `spare_bytes` more than sketch() takes.
  /// Throws if a constant is not finite.
  Graph run(Calibration calibration, uint64_t spare_bytes, Compute compute) const;

 private:
  Encoding smallest_encoding() const;
  std::map<const Value*, int> choose_bits(Calibration& calibration, uint64_t spare_bytes, Compute compute) const;
  Graph assemble(std::span<const Replacement> replacements) const;

  Graph model_;
  Recipe recipe_;
  std::vector<Block> blocks_;
  std::vector<Site> sites_;
  Values weights_;
};

}  // namespace planish
