#pragma once

#include <string>
#include <vector>

#include "planish/evaluate.h"

namespace planish {

struct BenchmarkOptions {
  std::vector<int64_t> batch_sizes{1};
  int64_t prompt_tokens = 512;
  int64_t new_tokens = 64;
  int64_t depth = 0;       ///< Tokens already in the cache.
  int64_t warmup = 1;      ///< In each round.
  int64_t iterations = 5;  ///< In all rounds together.
  RuntimeOptions runtime;
  /// By default that of `runtime` alone.
  std::vector<std::string> backends;
  /// How often each case is loaded afresh, with the others in between.
  int64_t rounds = 3;
  /// A quick case gets more iterations, until it has been timed for this long.
  double least_seconds = 0;
  /// For other models than language models: the length of any axis but the batch that is not fixed, and inputs to use
  /// in place of made-up ones. Their rows are repeated to fill a batch.
  int64_t sequence_length = 128;
  std::map<std::string, Tensor> inputs;
  /// To score on, as for evaluate(). Without data, the outputs of each case are set against the first model's.
  std::string data;
  int64_t limit = 0;
  std::string preprocess;
  /// The path of the planish command, so that each round of a case has a process of its own. Empty for this process.
  std::string command;
};

struct BenchmarkResult {
  std::string model;
  std::string backend;
  int64_t batch = 1;
  uint64_t bytes = 0;
  uint64_t peak_rss_bytes = 0;  ///< Of its process, from loading the model on.
  /// Medians over the iterations, for all sequences together.
  double prompt_tokens_per_s = 0;
  double decode_tokens_per_s = 0;
  /// Of one run or, for a language model, one decoding step.
  double latency_p50_ms = 0;
  double latency_p95_ms = 0;
  double latency_p99_ms = 0;
  /// The relative difference between the logits of the timed kernels and of other ones. A large one is an error.
  double output_error = 0;
  double latency_min_ms = 0;
  double latency_mean_ms = 0;
  /// How far the medians of the rounds lie from their middle, as a share of it.
  double spread = 0;
  double throughput = 0;      ///< Samples a second, or decoded tokens.
  double first_token_ms = 0;  ///< Until every sequence has its first.
  double load_ms = 0;
  int64_t iterations = 0;
  std::string precision;
  bool is_language_model = false;
  std::string input_shapes;  ///< For people to read; empty for a language model.
  std::optional<Scores> scores;
  std::vector<std::string> notes;
  std::string error;  ///< Unless empty, the case failed, and its figures mean nothing.
};

struct Benchmark {
  std::string cpu;
  std::string instruction_set;
  int threads = 0;
  uint64_t memory_bytes = 0;
  std::vector<BenchmarkResult> results;
  std::string device;  ///< The GPU, if one was used.
  std::string onnxruntime_version;
};

/// Times each model on each back end at each batch size. Throws only if no case can run.
PLANISH_API Benchmark benchmark(const std::vector<std::string>& models, const BenchmarkOptions& options = {});

}  // namespace planish
