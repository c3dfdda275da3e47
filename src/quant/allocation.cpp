#include "quant/allocation.h"

#include <cmath>

#include "base/error.h"
#include "base/tensor.h"

namespace planish {
namespace {

// A knapsack over the spare bytes, counted in this many steps. Greedy choices would misjudge an embedding that takes
// most of them at once.
constexpr int64_t kBudgetSteps = 1 << 14;

std::vector<size_t> solve_knapsack(const std::vector<std::vector<Choice>>& items, int64_t spare) {
  const int64_t unit = std::max<int64_t>(1, ceil_div(spare, kBudgetSteps));
  const auto cost = [&](size_t item, size_t choice) {
    return ceil_div(items[item][choice].bytes - items[item][0].bytes, unit);
  };
  std::vector<double> least(spare / unit + 1);
  std::vector<std::vector<uint8_t>> taken(items.size(), std::vector<uint8_t>(least.size()));
  for (size_t item = 0; item < items.size(); ++item) {
    std::vector<double> next(least.size(), INFINITY);
    for (size_t choice = 0; choice < items[item].size(); ++choice) {
      for (int64_t steps = cost(item, choice), room = steps; room < std::ssize(least); ++room) {
        const double loss = least[room - steps] + items[item][choice].loss;
        if (loss >= next[room]) continue;
        next[room] = loss;
        taken[item][room] = choice;
      }
    }
    least = std::move(next);
  }
  std::vector<size_t> picks(items.size());
  for (int64_t item = std::ssize(items) - 1, room = spare / unit; item >= 0; room -= cost(item, picks[item]), --item)
    picks[item] = taken[item][room];
  return picks;
}

}  // namespace

std::vector<size_t> allocate_budget(const std::vector<std::vector<Choice>>& items, uint64_t budget) {
  const auto bytes_of = [&](const std::vector<size_t>& picks) {
    uint64_t bytes = 0;
    for (size_t item = 0; item < items.size(); ++item) bytes += items[item][picks[item]].bytes;
    return bytes;
  };
  const uint64_t smallest = bytes_of(std::vector<size_t>(items.size()));
  PLANISH_CHECK(smallest <= budget);
  std::vector<size_t> picks = solve_knapsack(items, static_cast<int64_t>(budget - smallest));

  // Costs were rounded up, which leaves a little to spend.
  uint64_t left = budget - bytes_of(picks);
  for (size_t item = 0; item < items.size(); ++item) {
    const std::vector<Choice>& choices = items[item];
    for (size_t& pick = picks[item]; pick + 1 < choices.size() && choices[pick + 1].bytes - choices[pick].bytes <= left;
         ++pick)
      left -= choices[pick + 1].bytes - choices[pick].bytes;
  }
  return picks;
}

}  // namespace planish
