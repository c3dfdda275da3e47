#pragma once

#include <utility>
#include <vector>

namespace planish {

/// Unlike std::shuffle, this gives one order with every library.
template <class Item, class Random>
void shuffle_portably(std::vector<Item>& items, Random random) {
  for (auto left = items.size(); left > 1; --left) std::swap(items[left - 1], items[random() % left]);
}

}  // namespace planish
