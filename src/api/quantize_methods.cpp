#include "api/quantize_methods.h"

#include <sstream>

#include "base/error.h"
#include "base/strings.h"

namespace planish {
namespace {

// In the order of their values.
constexpr std::array<std::string_view, 3> kRoundingNames{"rtn", "gptq", "gptaq"};
constexpr std::array<std::string_view, 4> kScalingNames{"unscaled", "balance", "awq", "smoothquant"};
constexpr std::array<std::string_view, 2> kRotationNames{"unrotated", "hadamard"};

template <class Choice>
bool take_method(std::string_view name, std::span<const std::string_view> names, std::optional<Choice>& choice) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return false;
  const auto named = static_cast<Choice>(found - names.begin());
  // gptaq is gptq and more.
  const bool go_together = names[0] == "rtn" && choice && *choice != Choice{} && named != Choice{};
  if (choice && *choice != named && !go_together)
    fail<UsageError>("the methods {} and {} rule each other out. Choose one.", names[static_cast<size_t>(*choice)],
                     name);
  choice = std::max(named, choice.value_or(named));
  return true;
}

}  // namespace

Methods::Methods(std::string_view list) {
  for (const std::string& name : listed_names(std::string(list))) {
    if (!take_method(name, kRoundingNames, rounding) && !take_method(name, kScalingNames, scaling) &&
        !take_method(name, kRotationNames, rotates))
      fail<UsageError>(
          "planish has no method '{}'. List any of: rtn, gptq or gptaq; balance, awq, smoothquant or unscaled; "
          "hadamard or unrotated. docs/simulation.md has those for fixed grids.",
          printable(name));
  }
}

std::string method_text(const Recipe& recipe) {
  std::string text(kRoundingNames[recipe.corrects_drift ? 2 : recipe.rounding == Recipe::Rounding::gptq ? 1 : 0]);
  if (recipe.scaling != Recipe::Scaling::balanced)
    text += fmt::format(",{}", kScalingNames.at(static_cast<size_t>(recipe.scaling)));
  if (recipe.rotation != Recipe::Rotation::at_run_time)
    text += fmt::format(",{}", kRotationNames.at(recipe.rotation == Recipe::Rotation::folded));
  return text;
}

std::vector<std::string> listed_names(const std::string& list) {
  std::vector<std::string> names;
  std::istringstream stream(lower_case(list));
  for (std::string name; std::getline(stream, name, ',');) names.emplace_back(trimmed(name));
  return names;
}

}  // namespace planish
