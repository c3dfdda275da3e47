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
  /// Null for a table that is only looked up.
  Value* input = nullptr;
  Values weights;
};

/// Every weight that `exclude` spares lies in one site. They are in order of their blocks.
/// Throws if a pattern fits no weight.
std::vector<Site> find_sites(const std::vector<Block>& blocks, const std::vector<std::string>& exclude);

struct Replacement {
  Constant source;
  Constant rounded;
  std::shared_ptr<const InputTransform> transform;  ///< May be null.
};

/// Puts the rounded weights into `graph`, with the nodes that transform and encode their inputs.
void substitute(Graph& graph, std::span<const Replacement> replacements, const Encoding& activations);

/// All that is needed to round the weights of a site.
class SiteRounding {
 public:
  /// `hessian` is empty without calibration data, and is used up.
  SiteRounding(const Site& site, const Tensor& hessian, const Recipe& recipe, ThreadPool& threads);

  Replacement round(const Value& weight, int bits) const;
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
