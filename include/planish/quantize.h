#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planish/evaluate.h"

namespace planish {

/// An empty string or a 0 asks for the default.
struct QuantizeOptions {
  std::string output;  ///< By default NAME.planish, in the working folder.
  /// A type for all weights, or a kind to mix: see docs/quantization.md. By default a mix that fits the budget, or
  /// int8 where there is none.
  std::string weights;
  /// float, int8, int8-static or fp8; for ONNX also f16. By default int8 with integer weights, and static if that is
  /// for a model other than a language model, with data to calibrate on. docs/onnx.md has the defaults for ONNX.
  std::string activations;
  std::string method;  ///< A list, with commas: see docs/quantization.md.
  std::string effort;  ///< quick, normal or thorough. By default normal, but quick for rtn.
  /// At most one budget of these and those below. A size counts the whole file. A language model's default is 4.75 bits
  /// a weight.
  double bits = 0;
  uint64_t size = 0;
  /// Data to calibrate on and to judge on; see EvaluateOptions. A language model has built-in text for both.
  std::string calibration;
  std::string data;
  /// Weights whose names hold one of these shell patterns stay as they are.
  std::vector<std::string> exclude;
  bool requantize = false;
  RuntimeOptions runtime;
  /// In place of `calibration` and of `data`.
  BatchSource calibration_batches;
  BatchSource data_batches;
  /// How images become inputs, as for --preprocess. The file keeps it, and generated pictures go through it.
  std::string preprocess;
  std::string format;  ///< planish, gguf, onnx, compressed-tensors or vptq. By default from the extension of `output`.
  /// Budgets: the smallest file within that KL divergence, or within that many points of the source's accuracy.
  double max_kl = 0;
  double max_drop = 0;
  /// A budget for the file and the KV cache of `context` tokens. That is by default the model's, up to 4096.
  uint64_t memory = 0;
  int64_t context = 0;
  /// A quantized file, or its recipe as JSON. It stands for the types, the method, the effort and the budget.
  std::string recipe;
  /// A folder that keeps statistics and finished weights, so that the same call can go on after it was stopped.
  std::string work_dir;
};

/// One of the two.
struct SizeBudget {
  double bits = 0;
  uint64_t size = 0;
};

struct QuantizeReport {
  struct Side {
    uint64_t bytes = 0;
    double bits_per_weight = 0;
    double prompt_tokens_per_s = 0;
    double decode_tokens_per_s = 0;
    /// The greedy continuation of `prompt`.
    std::string sample;
    /// For other models than language models: one run, or 0 if it could not be timed, and the accuracy on any labels.
    double latency_ms = 0;
    std::optional<Estimate> accuracy;
    std::optional<Estimate> spearman;  ///< In place of the accuracy, where the labels are numbers to rank.
    std::string precision;             ///< Such as "int4+int6".
  };

  struct Layer {
    std::string name;
    std::string type;
    int64_t weights = 0;
    double bits = 0;  ///< For each weight, with its share of the scales.
    /// The RMS of the rounding errors over that of the weights. Absent for floats.
    std::optional<double> error;
  };

  std::string output;
  Side source;
  Side result;
  /// The share of the weights in each type.
  std::map<std::string, double> types;
  /// Measured on the written file against the source. Absent, like the samples, without data.
  std::optional<Scores> scores;
  std::string verdict;
  std::string data;
  std::string calibration;
  int64_t calibration_tokens = 0;
  std::string prompt;
  std::string backend;
  int threads = 0;
  double seconds = 0;
  int64_t calibration_samples = 0;
  std::vector<Layer> layers;
};

struct QuantizeEstimate {
  std::string output;
  uint64_t source_bytes = 0;  ///< 0 if unknown.
  uint64_t bytes = 0;
  double bits_per_weight = 0;
  uint64_t memory_bytes = 0;
  double seconds = 0;  ///< Rough, and without the download.
  uint64_t disk_bytes = 0;
};

/// Writes the quantized model, reopens it and measures it. On any error no output remains.
PLANISH_API QuantizeReport quantize(const std::string& model, const QuantizeOptions& options = {});
/// A file for each budget, from one calibration. {bits} or {size} in the output's name tells them apart.
PLANISH_API std::vector<QuantizeReport> quantize(const std::string& model, const QuantizeOptions& options,
                                                 const std::vector<SizeBudget>& budgets);

/// What quantize() would need. Fetches no weights and writes nothing.
PLANISH_API QuantizeEstimate estimate_quantize(const std::string& model, const QuantizeOptions& options = {});
/// Memory, time and disk are those of the whole call.
PLANISH_API std::vector<QuantizeEstimate> estimate_quantize(const std::string& model, const QuantizeOptions& options,
                                                            const std::vector<SizeBudget>& budgets);

}  // namespace planish
