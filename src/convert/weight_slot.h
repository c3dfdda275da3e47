#pragma once

#include <string>
#include <vector>

#include "ir/encoding.h"

namespace planish {

/// An encoding that some weights may take, and what they then add to the file.
struct Offer {
  Encoding encoding;
  uint64_t bytes;
  std::string name;
  /// Whether its readers round the input with a scale for each 256, where they give other offers one for each 32.
  bool coarsens_input = false;
};

/// Weights that must share an encoding, and those that they may take.
struct WeightSlot {
  /// The names of the graph's constants.
  std::vector<std::string> weights;
  /// The smallest first.
  std::vector<Offer> options;
};

}  // namespace planish
