#pragma once

#include "api/quantize_data.h"

namespace planish {

/// `errors` are by the names of weights.
std::vector<QuantizeReport::Layer> layers_of(const Graph& graph, const std::map<std::string, double>& errors);

double bits_per_weight(uint64_t bytes, const Bundle& bundle);

/// Compares the model as it was written with its source: size, speed and, where there is data, outputs.
QuantizeReport compare_with_source(Engine& result, Engine& source, const QuantizeData& data);

/// What the file keeps of a report that has scores, as JSON.
std::string measurements_of(const QuantizeReport& report);

}  // namespace planish
