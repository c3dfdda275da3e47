#pragma once

#include <string>
#include <vector>

#include "planish/model.h"

namespace planish {

struct BenchmarkOptions {
  std::vector<int64_t> batch_sizes{1};
  int64_t prompt_tokens = 512;
  int64_t new_tokens = 64;
  int64_t depth = 0;  ///< Tokens already in the cache.
  int64_t warmup = 1;
  int64_t iterations = 5;
  RuntimeOptions runtime;
};

struct BenchmarkResult {
  std::string model;
  std::string backend;
  int64_t batch = 1;
  uint64_t bytes = 0;
  uint64_t peak_rss_bytes = 0;  ///< Of this process, from loading the model on.
  /// Medians over the iterations, for all sequences together.
  double prompt_tokens_per_s = 0;
  double decode_tokens_per_s = 0;
  /// Of one decoding step.
  double latency_p50_ms = 0;
  double latency_p95_ms = 0;
  double latency_p99_ms = 0;
  /// The relative difference between the logits of the timed kernels and of other ones. A large one is an error.
  double output_error = 0;
};

struct Benchmark {
  std::string cpu;
  std::string instruction_set;
  int threads = 0;
  uint64_t memory_bytes = 0;
  std::vector<BenchmarkResult> results;
  std::string device;  ///< The GPU, if one was used.
};

/// Times language models one after another. They need no tokenizer.
PLANISH_API Benchmark benchmark(const std::vector<std::string>& models, const BenchmarkOptions& options = {});

}  // namespace planish
