#pragma once

#include "api/engine.h"
#include "calib/text_data.h"
#include "planish/quantize.h"
#include "quant/recipe.h"

namespace planish {

/// How much data each step gets.
struct Effort {
  std::string name;
  int64_t calibration_windows;
  int64_t trial_windows;
  int64_t probe_windows;
  int64_t probed_blocks;
  int64_t judged_windows;
  /// In place of windows, for other models than language models.
  int64_t calibration_samples;
  int64_t judged_samples;
  int64_t window = 512;
};

/// QuantizeOptions checked, and their text files read, before any model is fetched.
struct QuantizeSettings {
  explicit QuantizeSettings(const QuantizeOptions& options);
  /// Fills in the defaults that depend on the model.
  void settle_for(Engine& source);

  /// For the source, which another runtime can measure but not calibrate.
  RuntimeOptions own_runtime() const;
  bool has_calibration() const { return !options.calibration.empty() || options.calibration_batches; }
  bool has_data() const { return !options.data.empty() || options.data_batches; }
  bool has_budget() const { return options.size > 0 || options.bits > 0; }

  const QuantizeOptions& options;
  Recipe recipe;
  Effort effort;
  /// For ONNX: see compute_in_halves().
  bool computes_in_f16 = false;
  /// Whether to calibrate on generated_pictures(), for want of the user's.
  bool generates_pictures = false;
  /// Set where the option names a text file.
  std::optional<TextData> calibration_text;
  std::optional<TextData> judged_text;

 private:
  void choose_types();
  void choose_onnx_types();
};

}  // namespace planish
