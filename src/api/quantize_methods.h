#pragma once

#include "quant/recipe.h"

namespace planish {

/// What --method names. Whatever it leaves out takes its default.
struct Methods {
  enum class Rounding : uint8_t { rtn, gptq, gptaq };

  /// Throws UsageError.
  explicit Methods(std::string_view list);

  std::optional<Rounding> rounding;
  std::optional<Recipe::Scaling> scaling;
  std::optional<bool> rotates;
};

/// The list that leads to the recipe's methods.
std::string method_text(const Recipe& recipe);

/// The names between commas, in small letters.
std::vector<std::string> listed_names(const std::string& list);

}  // namespace planish
