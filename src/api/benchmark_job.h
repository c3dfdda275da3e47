#pragma once

#include "base/file.h"
#include "eval/timing.h"
#include "planish/benchmark.h"

namespace planish {

/// What one process of a benchmark does: a round of one case or, with `data`, an evaluation.
struct BenchmarkJob {
  std::string model;
  std::string name;  ///< For messages.
  RuntimeOptions runtime;
  Workload workload;
  int64_t warmup = 0;
  int64_t iterations = 0;
  double least_seconds = 0;
  /// .npz files. A language model's input is the text that its outputs are for. Without the second, none are checked.
  std::string inputs;
  std::string outputs;

  std::string data;
  std::string reference;
  std::string preprocess;
  int64_t limit = 0;
};

struct BenchmarkReply {
  std::string error;
  std::vector<std::string> warnings;
  std::string device;
  std::string runtime_version;  ///< Of ONNX Runtime.
  double load_seconds = 0;
  uint64_t peak_rss_bytes = 0;
  /// Of each run, or of each step of decoding.
  std::vector<double> seconds;
  /// For a language model, one for each iteration.
  std::vector<double> prompt_rates;
  std::vector<double> decode_rates;
  double output_error = 0;
  Scores scores;
};

inline constexpr int64_t kCheckedTokens = 128;

/// In a process of its own if `command` names planish's, with a file in `folder`. A failure is in the reply.
BenchmarkReply run_job(const BenchmarkJob& job, const std::string& command, const Path& folder);

}  // namespace planish
