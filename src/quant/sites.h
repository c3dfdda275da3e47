#pragma once

#include <functional>

#include "calib/block_walk.h"
#include "quant/feedback.h"
#include "quant/input_transform.h"
#include "quant/recipe.h"

namespace planish {

/// Weights that multiply the same input, and so share its statistics and its transform.
struct Site {
  size_t block = 0;
  /// Null for a table that is only looked up. For a Conv, its patches.
  Value* input = nullptr;
  Values weights;
  /// Of a Conv's window; 0 for other weights.
  int64_t taps = 0;

  /// `factors` may be empty.
  std::shared_ptr<const InputTransform> transform(std::vector<float> factors, const Recipe& recipe) const;
  bool assumes_patches(const Recipe& recipe) const;
  int64_t channels() const { return weights[0]->constant->columns() / std::max<int64_t>(taps, 1); }
};

/// For a shell pattern.
bool name_holds(const Value& weight, const std::string& pattern);

/// Gives each Conv that can be quantized its weight as a matrix.
void flatten_filters(Graph& model);

/// Every weight that is worth rounding, and that `exclude` does not spare, lies in one site. They are in order of their
/// blocks. Adds nodes for the patches, which nothing reads.
std::vector<Site> find_sites(Graph& model, const std::vector<Block>& blocks, const std::vector<std::string>& exclude);

struct Replacement {
  Constant source;
  Constant rounded;
  std::shared_ptr<const InputTransform> transform;  ///< May be null.
  double error = 0;                                 ///< As sweep() gives it.
};

/// Puts the rounded weights into `graph`, with the nodes that transform and encode their inputs.
void substitute(Graph& graph, std::span<const Replacement> replacements, const Recipe& recipe);

/// All that is needed to round the weights of a site.
class SiteRounding {
 public:
  /// `hessian` is empty without calibration data, and is used up.
  SiteRounding(const Site& site, const Tensor& hessian, const Recipe& recipe, ThreadPool& threads);

  Replacement round(const Value& weight, const Encoding& encoding) const;
  /// Whether GPTQ was wanted, but the statistics allowed only plain rounding.
  bool fell_back() const { return fell_back_; }

 private:
  ThreadPool& threads_;
  std::shared_ptr<const InputTransform> transform_;
  Feedback feedback_;
  bool fell_back_ = false;
};

/// Takes the samples, of which there may be none, through the model, and calls `visit` at each site.
void walk_sites(const Graph& model, const std::vector<Block>& blocks, const std::vector<Site>& sites,
                std::vector<Sample> samples, const Recipe& recipe, Compute compute, const std::string& label,
                const std::function<void(const Site&, const SiteRounding&)>& visit);

}  // namespace planish
