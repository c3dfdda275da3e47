#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace planish {

struct Choice {
  uint64_t bytes;
  double loss;
};

/// Picks one choice from each list, so that the losses sum to about the least that `budget` bytes allow. Each list
/// is in order of size, and the first choices together must fit.
std::vector<size_t> allocate_budget(const std::vector<std::vector<Choice>>& items, uint64_t budget);

}  // namespace planish
