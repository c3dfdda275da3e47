#pragma once

#include "api/benchmark_job.h"

namespace planish {

/// Loads the model, times it, and then saves what it gives in that same configuration.
BenchmarkReply time_case(const BenchmarkJob& job);

}  // namespace planish
