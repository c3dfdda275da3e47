#pragma once

#include "sim/simulation.h"

namespace planish::sim {

/// Of the results of each product in `graph` whose weight `of_product` gives a value for, by the weight's name. That
/// value has the result's shape, and may be made of new nodes.
std::map<std::string, ChannelMoments> measure_moments(Graph graph, const std::function<Term(Term result)>& of_product,
                                                      std::span<const Sample> samples, Compute compute);

}  // namespace planish::sim
