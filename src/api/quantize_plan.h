#pragma once

#include "api/quantized_file.h"

namespace planish {

/// Everything about a quantization that can be settled without the weights' values.
class QuantizePlan {
 public:
  /// `settings` must be settled for the source. Throws BudgetError if the smallest result would not fit.
  QuantizePlan(Engine& source, const QuantizeSettings& settings);

  Path output;
  bool requantizes;
  QuantizeData data;
  Quantizer quantizer;
  std::unique_ptr<QuantizedFile> file;
  /// A .planish file will be no larger than this, and an ONNX file about as large.
  uint64_t bytes = 0;
  uint64_t spare_bytes = 0;

  uint64_t memory_bytes(const Graph& model) const;
  /// Rough, from a short trial.
  double seconds(Engine& source, const Recipe& recipe) const;

 private:
  void fit_budget(const Bundle& source, const QuantizeSettings& settings);
  /// In passes of one token through the float model.
  double token_passes(const Graph& model, const Recipe& recipe) const;
};

}  // namespace planish
