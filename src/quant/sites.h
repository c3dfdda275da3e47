#pragma once

#include "calib/block_walk.h"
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
  /// Its input depends on the weights of its block's earlier stages. A deep block's last stage holds all the rest.
  int stage = 0;
  /// The value whose drift its weights can make up for: their input, or one weight's result. May be null.
  Value* anchor = nullptr;
  /// Whether factors on its input need no node of their own; see fold_input_scales().
  bool folds_factors = false;

  /// `factors` may be empty.
  std::shared_ptr<const InputTransform> transform(std::vector<float> factors, const Recipe& recipe) const;
  bool may_scale(const Recipe& recipe) const;
  bool assumes_patches(const Recipe& recipe) const;
  bool is_also_table() const;
  int64_t channels() const { return weights[0]->constant->columns() / std::max<int64_t>(taps, 1); }
};

bool is_excluded(const Value& weight, const Recipe& recipe);

bool is_used_by(const Value& weight, std::string_view op);

/// A graph, cut up for rounding.
struct SitedModel {
  /// Gives each Conv that can be quantized its weight as a matrix, and adds nodes for the patches, which nothing reads.
  SitedModel(Graph model, const Recipe& recipe);

  std::span<const Site> sites_in(size_t block) const {
    return std::ranges::equal_range(sites, block, {}, &Site::block);
  }

  Graph graph;
  std::vector<Block> blocks;
  /// Every weight that is worth rounding, and that the recipe does not spare, lies in one. They are in order of their
  /// blocks.
  std::vector<Site> sites;
};

struct Replacement {
  /// Why a weight was rounded plainly, though GPTQ was wanted.
  enum class Trouble : uint8_t { none, no_samples, bad_hessian };

  const Value* weight;
  Constant rounded;
  std::shared_ptr<const InputTransform> transform;  ///< May be null.
  double error = 0;                                 ///< SweepErrors::relative
  Trouble trouble = Trouble::none;
};

/// Puts the rounded weights into `graph`, with the nodes that transform and encode their inputs.
void substitute(Graph& graph, std::span<const Replacement> replacements, const Recipe& recipe);

}  // namespace planish
