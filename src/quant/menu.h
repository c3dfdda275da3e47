#pragma once

#include "quant/site_walk.h"

namespace planish {

/// The width at which sensitivities are measured.
inline constexpr int kProbeBits = 4;

/// How far the model's output moves when one product alone is changed.
struct Sensitivity {
  /// With its weight rounded to kProbeBits.
  double to_weight = 0;
  /// With its input rounded coarsely. It is measured only where an offer does that.
  double to_input = 0;
};
using Sensitivities = std::map<const Value*, Sensitivity>;

/// The encodings that a recipe allows each weight, and the ways to spend bytes on them.
class Menu {
 public:
  Menu(std::span<const Site> sites, const Recipe& recipe);

  Mix smallest() const;
  Mix largest() const;
  /// For each weight, the first that is as large as that encoding would be, or else the last.
  Mix nearest(const Encoding& encoding) const;
  /// Of the weights alone.
  uint64_t bytes(const Mix& mix) const;
  /// All that the weight may take, worthwhile or not. The bytes are those of all the weights in its slot.
  const std::vector<Offer>& allowed(const Value& weight) const;
  const Offer& offer(const Value& weight, const Mix& mix) const;

  /// The mix with about the least predicted_loss() whose bytes() are at most `budget`. The smallest must fit.
  Mix best_within(uint64_t budget, const Sensitivities& sensitivities) const;
  /// About the smallest mix whose predicted_loss() is at most `loss`, or else the largest.
  Mix smallest_within(double loss, const Sensitivities& sensitivities) const;
  /// Takes the weights' losses to add up, and each to follow the power of its errors.
  double predicted_loss(const Mix& mix, const Sensitivities& sensitivities) const;

 private:
  struct Item {
    Values weights;             // which share an encoding
    std::vector<Offer> offers;  // the smallest first, and each closer than the last
    std::vector<Offer> allowed;

    Sensitivity sensitivity(const Sensitivities& sensitivities) const;
  };

  Mix mix_of(const std::function<const Offer&(const Item&)>& pick) const;

  std::vector<Item> items_;
  std::map<const Value*, size_t> places_;
};

}  // namespace planish
