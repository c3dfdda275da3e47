#pragma once

#include "quant/folded_rotation.h"
#include "quant/sensitivity.h"

namespace planish {

/// All may be empty, which leaves the methods that need no data.
struct Calibration {
  /// For the statistics that weights are rounded with.
  std::vector<Sample> samples;
  /// Fewer, for a trial rounding, and other data on which to see what that does to the output.
  std::vector<Sample> trial_samples;
  Sample probe;
};

struct QuantizedGraph {
  Graph graph;
  /// Replacement::error for the name of each weight that has codes.
  std::map<std::string, double> errors;
};

/// Turns a graph into a quantized one, by a recipe. No samples reach into loops and branches, so those get the methods
/// that need no data.
class Quantizer {
 public:
  Quantizer(const Graph& model, Recipe recipe);

  /// Throws if a pattern that the recipe excludes fits no weight.
  void check_exclusions() const;
  /// Throws if a constant is not finite, or is too large for its type.
  void check_values(ThreadPool& threads) const;
  /// The result, with constants that have sizes but no meaningful data. `model` needs none either.
  Graph sketch(const Mix& mix) const;
  /// Those that share a budget, in order.
  const Values& weights() const { return weights_; }
  const Menu& menu() const { return menu_; }
  /// Of all that are rounded.
  int64_t weight_count() const;
  /// The largest Hessian, in elements a side.
  int64_t widest_input() const;
  /// The weights that are rounded for assumed statistics.
  std::vector<Constant> filters_with_assumed_patches() const;

  /// Of the weights that fold_rotations() writes anew.
  uint64_t rotated_bytes() const { return rotations_.bytes(); }

  /// Comes once, before the next two. `folder` may be null, here and below.
  void fold_rotations(ThreadPool& threads, const WorkFolder* folder) { rotations_.apply(threads, folder); }
  Sensitivities sensitivities(const Calibration& calibration, Compute compute, const WorkFolder* folder) const;
  /// One for each mix.
  std::vector<QuantizedGraph> run(const std::vector<Sample>& samples, std::span<const Mix> mixes, Compute compute,
                                  const WorkFolder* folder = nullptr) const;
  /// In place of those two, on all ranks but the first.
  void help(Compute compute) const;

 private:
  std::vector<Replacement> converted_weights() const;
  void tune_result(Graph& graph, const Mix& mix, const std::vector<Sample>& samples, Compute compute,
                   const WorkFolder* folder) const;
  bool has_weight(const std::string& pattern) const;
  /// `convert` gives what stands for each body.
  Graph assemble(std::span<const Replacement> replacements,
                 const std::function<Graph(const Quantizer&)>& convert) const;

  Recipe recipe_;
  SitedModel model_;
  Values weights_;
  Menu menu_;
  FoldedRotations rotations_;
  std::map<Subgraph, std::unique_ptr<const Quantizer>> bodies_;
};

}  // namespace planish
