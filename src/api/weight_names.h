#pragma once

#include "quant/recipe.h"

namespace planish {

/// What --weights names, in one format.
struct WeightChoice {
  /// Throws UsageError. `name` may be empty.
  WeightChoice(const std::string& name, const std::string& format);

  /// For all weights.
  std::optional<Encoding> encoding;
  /// Otherwise, what a mix draws on, if that is settled.
  std::optional<Recipe::Kinds> kinds;
  /// Without a budget, a mix aims for so many bits a weight beyond a file in `base`, or beyond nothing.
  double bits = 4.75;
  std::optional<Encoding> base;
};

/// The only format that has that type, or nothing.
std::string format_implied_by(const std::string& weights);

}  // namespace planish
