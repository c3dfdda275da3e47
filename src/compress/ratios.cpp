#include "compress/ratios.h"

#include <bit>
#include <cmath>

namespace planish::compression {

std::vector<int64_t> ranks_to_try(const Layer& layer, Method method, Measure measure, int64_t multiple) {
  constexpr int64_t kRanks = 20;
  const FilterShape& shape = layer.shape;
  int64_t top = method == Method::weight_svd    ? std::min(shape.outputs, shape.columns())
                : method == Method::spatial_svd ? std::min(shape.outputs * shape.width, shape.channels * shape.height)
                                                : shape.channels;
  multiple = std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(top / 4))), 1, multiple);
  while (top > 0 && layer.cost({method, top}, shape.outputs).*measure >= layer.cost({}, shape.outputs).*measure) --top;
  std::vector<int64_t> ranks;
  for (int64_t count = 1; count <= kRanks; ++count)
    if (const int64_t rank = std::min(top, (top + 1) * count / kRanks) / multiple * multiple;
        rank > (ranks.empty() ? 0 : ranks.back()))
      ranks.push_back(rank);
  return ranks;
}

double save_greedily(std::span<const Layer> layers, std::span<const std::vector<Option>> options, Measure measure,
                     double amount, std::span<Step> plan) {
  const auto cost_with = [&](size_t place, Step step) {
    std::swap(plan[place], step);
    double cost = cost_in_plan(layers, plan, place).*measure;
    for (const size_t feeder : layers[place].feeders) cost += cost_in_plan(layers, plan, feeder).*measure;
    plan[place] = step;
    return cost;
  };
  std::vector<double> harms(layers.size());
  double saved = 0;
  while (saved < amount) {
    struct {
      double price = INFINITY;
      double saving = 0;
      size_t place = 0;
      const Option* option = nullptr;
    } best;
    for (size_t place = 0; place < layers.size(); ++place) {
      const double now = cost_with(place, plan[place]);
      for (const Option& option : options[place]) {
        const double saving = now - cost_with(place, option.step);
        if (saving <= 0) continue;
        // What goes beyond the amount is worth nothing.
        const double price = (option.harm - harms[place]) / std::min(saving, amount - saved);
        if (!best.option || price < best.price) best = {price, saving, place, &option};
      }
    }
    if (!best.option) break;
    plan[best.place] = best.option->step;
    harms[best.place] = best.option->harm;
    saved += best.saving;
  }
  return saved;
}

}  // namespace planish::compression
