#pragma once

#include "api/benchmark_job.h"
#include "api/predict.h"

namespace planish {

/// Fills in the figures of speed and memory.
void sum_up(const std::vector<BenchmarkReply>& rounds, int64_t prompt_tokens, BenchmarkResult& result);

bool holds_nan(const Tensor& tensor);

/// Nothing unless both have the reference's outputs. If each has only one, its name does not matter. `first_output` is
/// the one that the reference's graph lists first.
std::optional<Scores> agreement(const NamedTensors& outputs, const NamedTensors& reference,
                                const std::string& first_output);

}  // namespace planish
