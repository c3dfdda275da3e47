#pragma once

#include "api/quantized_file.h"

namespace planish {

/// `errors` are by the names of weights.
std::vector<QuantizeReport::Layer> layers_of(const Graph& graph, const std::map<std::string, double>& errors,
                                             const QuantizedFile& file);

double bits_per_weight(uint64_t bytes, const Bundle& bundle);

using Comparison = QuantizeReport(Engine& result, Engine& source, const JudgedData& data);
/// Sizes and scores.
Comparison score_against_source;
/// With speeds and a sample of text too.
Comparison compare_with_source;

/// What the file keeps of a report that has scores, as JSON.
std::string measurements_of(const QuantizeReport& report);

/// As QuantizeReport::types, under the layers' names for them.
std::map<std::string, double> type_shares(std::span<const QuantizeReport::Layer> layers);

}  // namespace planish
