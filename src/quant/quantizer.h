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

/// Turns a graph into a quantized one, by a recipe. No samples reach into loops and branches, so those get the methods
/// that need no data.
class Quantizer {
 public:
  Quantizer(const Graph& model, Recipe recipe);

  /// Throws if a pattern that the recipe excludes fits no weight.
  void check_exclusions() const;
  /// The result at its smallest, with constants that have sizes but no meaningful data. `model` needs none either.
  Graph sketch() const;
  /// What the weights that share a budget take in sketch().
  uint64_t sketch_weight_bytes() const;
  /// Of all that are rounded.
  int64_t weight_count() const;
  /// The largest Hessian, in elements a side.
  int64_t widest_input() const;
  /// The weights that are rounded for assumed statistics.
  std::vector<Constant> filters_with_assumed_patches() const;

  /// Without fixed weights in the recipe, spends up to `spare_bytes` more than sketch() takes.
  /// Throws if a constant is not finite. `errors` gets Replacement::error for the name of each weight that has codes.
  Graph run(Calibration calibration, uint64_t spare_bytes, Compute compute,
            std::map<std::string, double>* errors = nullptr) const;

 private:
  Encoding smallest_encoding() const;
  Encoding stored_encoding(const Value& weight, const Encoding& chosen) const;
  std::map<const Value*, int> choose_bits(Calibration& calibration, uint64_t spare_bytes, Compute compute) const;
  bool has_weight(const std::string& pattern) const;
  /// `convert` gives what stands for each body.
  Graph assemble(std::span<const Replacement> replacements,
                 const std::function<Graph(const Quantizer&)>& convert) const;

  Graph model_;
  Recipe recipe_;
  std::vector<Block> blocks_;
  std::vector<Site> sites_;
  Values weights_;
  std::map<Subgraph, std::unique_ptr<const Quantizer>> bodies_;
};

}  // namespace planish
