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
  std::string format;  ///< planish, gguf, onnx, aimet, compressed-tensors or vptq. By default from `output`.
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

  // Any of these asks for fixed grids, as integer hardware has them: see docs/simulation.md.
  std::string config;       ///< A runtime config: a JSON file, or default, per-tensor or products.
  std::string granularity;  ///< Of weights: tensor, channel, block:N or lpbq:N.
  std::string ranges;       ///< min-max, sqnr or percentile:P.
  std::string encodings;    ///< A file of them, which settles all grids.
  /// For the format aimet: 1.0.0 or 2.0.0.
  std::string encodings_version;
  int64_t steps = 0;  ///< For each block, in the methods that learn.
  /// For the method amp, with commas: "w8a16,w8a8,w4a8".
  std::string candidates;
  /// Scores a model's file, the higher the better. `max_drop` then counts in its unit.
  std::function<double(const std::string& file)> metric;
  /// The same as a shell command, which gets the file as its last argument, and prints the score last.
  std::string metric_command;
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

  /// A step of a search for accuracy on fixed grids: a method, or a group of quantizers that gets a lower precision.
  struct Trial {
    std::string name;
    std::string precision;
    /// Of a group: the share of the bit operations that is then left.
    std::optional<double> cost;
    /// In the budget's unit; absent where it was not measured.
    std::optional<double> drop;
    bool is_kept = false;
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
  std::vector<Trial> attempts;
  std::vector<Trial> pareto;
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
