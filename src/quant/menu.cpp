#include "quant/menu.h"

#include <cmath>

#include "convert/gguf/blocks.h"
#include "ir/overlap_code.h"
#include "ops/movement.h"
#include "quant/allocation.h"
#include "quant/rounders.h"
#include "quant/vptq_rounder.h"

namespace planish {
namespace {

std::vector<Encoding> encodings_for(const Site& site, const Value& weight, const Recipe& recipe) {
  using enum Recipe::Kinds;
  if (recipe.weights) {
    const bool takes_bytes =
        recipe.prefers_bytes && recipe.weights == Encoding::integer_weights(8) && !is_used_by(weight, Gather::kName);
    return {takes_bytes ? Encoding::byte_weights() : *recipe.weights};
  }
  if (recipe.kinds == vptq) return vptq_encodings(weight.constant->shape());
  std::vector<Encoding> all;
  // Only rotated rows look Gaussian.
  const bool takes_codebooks = recipe.kinds == any && site.transform({}, recipe)->rotation_block();
  for (int density = OverlapCode::kSparsest; takes_codebooks && density <= OverlapCode::kDensest; ++density)
    all.push_back(Encoding::codebook_weights(density));
  for (int bits = recipe.kinds == wide_integers ? 4 : Encoding::kNarrowestWeights; bits <= 8; ++bits)
    all.push_back(Encoding::integer_weights(bits));
  return all;
}

// Leaves those that are closer than all smaller ones.
std::vector<Offer> worthwhile(std::vector<Offer> offers, const std::function<double(const Offer&)>& error_of) {
  if (offers.size() < 2) return offers;
  std::ranges::stable_sort(offers, {}, [&](const Offer& offer) { return std::pair{offer.bytes, error_of(offer)}; });
  double least = INFINITY;
  std::erase_if(offers, [&](const Offer& offer) {
    const double error = error_of(offer);
    return error >= std::exchange(least, std::min(least, error));
  });
  return offers;
}

std::vector<Offer> offers_in(const WeightSlot& slot, const Recipe& recipe) {
  std::vector<Offer> offers;
  for (const Offer& offer : slot.options) {
    if (offer.encoding == recipe.weights) return {offer};
    if (offer.encoding.is_packed() && offer.encoding.codes != Encoding::Codes::fp8) offers.push_back(offer);
  }
  return offers;
}

const Offer& nearest_offer(const std::vector<Offer>& offers, const Encoding& wanted) {
  const auto bytes_of = [](const Encoding& encoding) {
    const GgmlType* type = find_ggml_type(encoding);
    return type ? ggml_bytes(type->number, {1, 4096}) : EncodedTensor::stored_bytes({1, 4096}, encoding);
  };
  const auto is_enough = [&](const Offer& offer) { return bytes_of(offer.encoding) >= bytes_of(wanted); };
  return *std::find_if(offers.begin(), offers.end() - 1, is_enough);
}

// Feedback passes errors on, to be rounded in their turn. That tells once they are no longer small.
double loss_factor(const Encoding& encoding) {
  const auto with_feedback = [](double error) { return error / (1 - std::min(error, 0.4) * 2); };
  // Real rows are less even than Gaussian ones, which only the scales of groups follow.
  const double unevenness = encoding.is_overlap() ? 1.2 : 1;
  return with_feedback(unevenness * gaussian_error(encoding)) /
         with_feedback(gaussian_error(Encoding::integer_weights(kProbeBits)));
}

double loss_of(const Offer& offer, const Sensitivity& sensitivity) {
  return sensitivity.to_weight * loss_factor(offer.encoding) + (offer.coarsens_input ? sensitivity.to_input : 0);
}

}  // namespace

Menu::Menu(std::span<const Site> sites, const Recipe& recipe) {
  std::map<std::string_view, const WeightSlot*> slots;
  for (const WeightSlot& slot : recipe.slots ? std::span(*recipe.slots) : std::span<const WeightSlot>())
    for (const std::string& name : slot.weights) slots[name] = slot.options.empty() ? nullptr : &slot;
  std::map<const WeightSlot*, size_t> slot_places;
  for (const Site& site : sites) {
    for (Value* weight : site.weights) {
      const WeightSlot* slot = recipe.rounds_to_codes() ? slots[weight->name] : nullptr;
      const size_t place = places_[weight] =
          slot ? slot_places.emplace(slot, items_.size()).first->second : items_.size();
      if (place < items_.size()) {
        items_[place].weights.push_back(weight);
        continue;
      }
      std::vector<Offer> offers = slot ? offers_in(*slot, recipe) : std::vector<Offer>{};
      for (const Encoding& encoding : slot ? std::vector<Encoding>{} : encodings_for(site, *weight, recipe))
        offers.push_back({encoding, EncodedTensor::stored_bytes(weight->constant->shape(), encoding),
                          encoding.is_vptq() ? encoding.text() : encoding.code_name()});
      const std::vector<Offer> allowed = offers;
      offers = worthwhile(allowed, [](const Offer& offer) { return gaussian_error(offer.encoding); });
      if (recipe.weights) offers = {nearest_offer(offers, *recipe.weights)};
      items_.push_back({{weight}, std::move(offers), allowed});
    }
  }
}

Sensitivity Menu::Item::sensitivity(const Sensitivities& sensitivities) const {
  Sensitivity sum;
  for (const Value* weight : weights) {
    sum.to_weight += sensitivities.at(weight).to_weight;
    sum.to_input += sensitivities.at(weight).to_input;
  }
  return sum;
}

Mix Menu::mix_of(const std::function<const Offer&(const Item&)>& pick) const {
  Mix mix;
  for (const Item& item : items_)
    for (const Offer& offer = pick(item); const Value* weight : item.weights) mix[weight] = offer.encoding;
  return mix;
}

Mix Menu::smallest() const {
  return mix_of([](const Item& item) -> const Offer& { return item.offers.front(); });
}

Mix Menu::largest() const {
  return mix_of([](const Item& item) -> const Offer& { return item.offers.back(); });
}

Mix Menu::nearest(const Encoding& encoding) const {
  return mix_of([&](const Item& item) -> const Offer& { return nearest_offer(item.offers, encoding); });
}

const std::vector<Offer>& Menu::allowed(const Value& weight) const { return items_[places_.at(&weight)].allowed; }

const Offer& Menu::offer(const Value& weight, const Mix& mix) const {
  return *std::ranges::find(allowed(weight), mix.at(&weight), &Offer::encoding);
}

uint64_t Menu::bytes(const Mix& mix) const {
  uint64_t total = 0;
  for (const Item& item : items_) total += offer(*item.weights[0], mix).bytes;
  return total;
}

Mix Menu::best_within(uint64_t budget, const Sensitivities& sensitivities) const {
  std::vector<std::vector<Offer>> offers;
  std::vector<std::vector<Choice>> lists;
  for (const Item& item : items_) {
    const Sensitivity sensitivity = item.sensitivity(sensitivities);
    const auto loss = [&](const Offer& offer) { return loss_of(offer, sensitivity); };
    // A coarse input can make an offer worse than one that would otherwise be left out.
    offers.push_back(sensitivity.to_input > 0 && item.offers.size() > 1 ? worthwhile(item.allowed, loss) : item.offers);
    std::vector<Choice>& choices = lists.emplace_back();
    for (const Offer& offer : offers.back()) choices.push_back({offer.bytes, loss(offer)});
  }
  const std::vector<size_t> picks = allocate_budget(lists, budget);
  return mix_of([&](const Item& item) -> const Offer& {
    const auto place = &item - items_.data();
    return offers[place][picks[place]];
  });
}

Mix Menu::smallest_within(double loss, const Sensitivities& sensitivities) const {
  constexpr int kHalvings = 9;
  Mix enough = smallest();
  if (predicted_loss(enough, sensitivities) <= loss) return enough;
  uint64_t too_few = bytes(std::exchange(enough, largest()));
  for (int halving = 0; halving < kHalvings && too_few < bytes(enough); ++halving) {
    const uint64_t budget = (too_few + bytes(enough)) / 2;
    if (Mix mix = best_within(budget, sensitivities); predicted_loss(mix, sensitivities) <= loss)
      enough = std::move(mix);
    else
      too_few = budget;
  }
  return enough;
}

double Menu::predicted_loss(const Mix& mix, const Sensitivities& sensitivities) const {
  double loss = 0;
  for (const Item& item : items_) loss += loss_of(offer(*item.weights[0], mix), item.sensitivity(sensitivities));
  return loss;
}

}  // namespace planish
