#pragma once

#include "planish/quantize.h"
#include "quant/menu.h"

// A recipe as files store it, and as --recipe takes it back.

namespace planish {

struct QuantizeData;
struct QuantizeSettings;

struct GivenRecipe {
  /// Reads options.recipe, and fills in the options that it settles. Throws if any of those was given too.
  explicit GivenRecipe(QuantizeOptions& options);

  /// Nothing if it lists no types. Throws unless it has one on the menu for each weight.
  std::optional<Mix> mix(const Values& weights, const Menu& menu) const;
  void warn_if_calibration_differs(const QuantizeData& data) const;

  std::string path;
  std::string format;
  std::string calibration;
  std::string calibration_fingerprint;
  std::string search_fingerprint;
  /// By the weights' names.
  std::map<std::string, std::string> types;
};

/// Without a budget or types.
std::string recipe_text(const QuantizeSettings& settings, const QuantizeData& data, bool requantizes,
                        bool assumes_patches);

/// Adds those.
std::string completed_recipe(const std::string& recipe, const QuantizeSettings& settings, const SizeBudget& budget,
                             const Values& weights, const Mix& mix, const Menu& menu);

}  // namespace planish
