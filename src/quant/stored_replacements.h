#pragma once

#include "quant/site_walk.h"

// A block's rounded weights as a WorkFolder keeps them, and as ranks exchange them.

namespace planish {

std::vector<Tensor> tensors_to_store(const Replacement& replacement);
/// `replacements` has one for each weight of the sites, in any order.
std::vector<Tensor> tensors_to_store(std::span<const Site> sites, std::span<const Replacement> replacements);

std::vector<Replacement> stored_replacements(std::span<const Site> sites, const Mix& mix,
                                             std::span<const Tensor> tensors);

}  // namespace planish
