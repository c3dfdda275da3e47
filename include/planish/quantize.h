#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planish/evaluate.h"

namespace planish {

/// An empty string or a 0 asks for the default.
struct QuantizeOptions {
  std::string output;       ///< By default NAME.planish, in the working folder.
  std::string weights;      ///< f32, f16, bf16, int4, int5, int6 or int8. By default a mix that fits the budget.
  std::string activations;  ///< float or int8. By default int8 with integer weights.
  std::string method;       ///< gptq, the default, or rtn.
  std::string effort;       ///< quick, normal or thorough. By default normal for gptq and quick for rtn.
  /// At most one budget, over the whole file. By default 4.75 bits a weight.
  double bits = 0;
  uint64_t size = 0;
  /// Text files or JSON Lines to calibrate on and to judge on, in place of the built-in text.
  std::string calibration;
  std::string data;
  /// Weights whose names hold one of these shell patterns stay as they are.
  std::vector<std::string> exclude;
  bool requantize = false;
  RuntimeOptions runtime;
};

struct QuantizeReport {
  struct Side {
    uint64_t bytes = 0;
    double bits_per_weight = 0;
    double prompt_tokens_per_s = 0;
    double decode_tokens_per_s = 0;
    /// The greedy continuation of `prompt`.
    std::string sample;
  };

  std::string output;
  Side source;
  Side result;
  /// The share of the weights in each type.
  std::map<std::string, double> types;
  /// Measured on the written file against the source. Absent, like the samples, for a model without a tokenizer.
  std::optional<Scores> scores;
  std::string verdict;
  std::string data;
  std::string calibration;
  int64_t calibration_tokens = 0;
  std::string prompt;
  std::string backend;
  int threads = 0;
  double seconds = 0;
};

struct QuantizeEstimate {
  std::string output;
  uint64_t source_bytes = 0;  ///< 0 if unknown.
  uint64_t bytes = 0;
  double bits_per_weight = 0;
  uint64_t memory_bytes = 0;
  double seconds = 0;  ///< Rough, and without the download.
};

/// Writes a `.planish` file, reopens it and measures it. On any error no output remains.
PLANISH_API QuantizeReport quantize(const std::string& model, const QuantizeOptions& options = {});

/// What quantize() would need. Fetches no weights and writes nothing.
PLANISH_API QuantizeEstimate estimate_quantize(const std::string& model, const QuantizeOptions& options = {});

}  // namespace planish
