#pragma once

#include "api/quantized_file.h"

namespace planish {

/// One file to be written.
struct QuantizeTarget {
  SizeBudget budget;
  Path output;
  std::unique_ptr<QuantizedFile> file;
  /// A file with a budget will be no larger than this, and an ONNX file about as large.
  uint64_t bytes = 0;
  /// Absent while that needs the sensitivities.
  std::optional<Mix> mix;
};

/// Everything about a quantization that can be settled without the weights' values.
class QuantizePlan {
 public:
  /// `settings` must be settled for the source. Throws BudgetError if the smallest result would not fit.
  QuantizePlan(Engine& source, const QuantizeSettings& settings);

  bool needs_sensitivities() const;
  uint64_t total_bytes() const;
  /// The best that fits the target's bytes.
  Mix best_mix(QuantizeTarget& target, const Sensitivities& sensitivities) const;
  /// Stores the recipe for that mix in the target's file, and gives the size that this will have at most.
  uint64_t prepare(QuantizeTarget& target, const Mix& mix) const;
  /// Another for the same output, with no file open.
  QuantizeTarget twin_of(const QuantizeTarget& target) const;

  bool requantizes;
  QuantizeData data;
  Quantizer quantizer;
  /// As recipe_text() gives it.
  std::string recipe;
  std::vector<QuantizeTarget> targets;

 private:
  std::unique_ptr<QuantizedFile> make_file(const Path& output) const;
  void fit_budget(QuantizeTarget& target) const;
  uint64_t default_bytes(QuantizeTarget& target) const;
  uint64_t cache_bytes() const;

  Engine& source_;
  const QuantizeSettings& settings_;
};

}  // namespace planish
