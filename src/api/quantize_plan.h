#pragma once

#include "api/engine.h"
#include "convert/planish_file.h"
#include "planish/quantize.h"
#include "quant/quantizer.h"

namespace planish {

/// How much data each step gets.
struct Effort {
  std::string name;
  int64_t calibration_windows;
  int64_t trial_windows;
  int64_t probe_windows;
  int64_t probed_blocks;
  int64_t judged_windows;
  int64_t window = 512;
};

/// QuantizeOptions checked, with their defaults filled in and their files read, before any model is fetched.
struct QuantizeSettings {
  explicit QuantizeSettings(const QuantizeOptions& options);

  Recipe recipe;
  Effort effort;
  TextData calibration;
  TextData data;
};

/// Everything about a quantization that can be settled without the weights' values.
class QuantizePlan {
 public:
  /// Throws BudgetError if the smallest result would not fit.
  QuantizePlan(const Engine& source, const QuantizeSettings& settings, const QuantizeOptions& options);

  Path output;
  std::string calibration_name;
  std::string data_name;
  int64_t calibration_tokens = 0;
  bool requantizes = false;
  Calibration calibration;
  std::vector<Window> judged;
  Quantizer quantizer;
  std::optional<PlanishWriter> writer;
  /// The file will be no larger than this.
  uint64_t bytes = 0;
  uint64_t spare_bytes = 0;

  uint64_t memory_bytes(const Graph& model) const;
  /// Multiplications and additions, roughly.
  double operations(const Graph& model, const Recipe& recipe) const;

 private:
  void read_data(const Engine& source, const QuantizeSettings& settings, const QuantizeOptions& options);
  void fit_budget(const Bundle& source, const Recipe& recipe, const QuantizeOptions& options);
};

}  // namespace planish
