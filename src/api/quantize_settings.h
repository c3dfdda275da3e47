#pragma once

#include "api/engine.h"
#include "api/quantize_methods.h"
#include "api/stored_recipe.h"
#include "api/weight_names.h"
#include "calib/text_data.h"
#include "convert/checkpoint_export.h"
#include "convert/gguf/export/export.h"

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
  int beam;
  int64_t window = 512;
};

/// QuantizeOptions checked, and their text files read, before any model is fetched.
struct QuantizeSettings {
  /// `several` may stand for the options' own size or bits.
  QuantizeSettings(QuantizeOptions given, std::span<const SizeBudget> several);
  /// For work that reads data and writes a .planish or .onnx file as quantizing does, and chooses no types here. Of the
  /// options it heeds the data, the effort, the output, the runtime and a budget of accuracy.
  static QuantizeSettings for_data(const QuantizeOptions& options);
  /// Fills in the defaults that depend on the model.
  void settle_for(Engine& source);

  /// For the source, which another runtime can measure but not calibrate.
  RuntimeOptions own_runtime() const;
  bool has_calibration() const { return !options.calibration.empty() || options.calibration_batches; }
  bool has_data() const { return !options.data.empty() || options.data_batches; }
  bool has_size_budget() const { return budgets[0].size > 0 || budgets[0].bits > 0 || options.memory > 0; }
  bool has_accuracy_budget() const { return options.max_kl > 0 || options.max_drop > 0; }
  bool has_budget() const { return has_size_budget() || has_accuracy_budget(); }

  /// With its format filled in.
  QuantizeOptions options;
  std::optional<GivenRecipe> given_recipe;
  /// One for each output; all zeros if that has none.
  std::vector<SizeBudget> budgets;
  WeightChoice choice{"", ""};
  Recipe recipe;
  /// For the format, if it is one of theirs.
  std::optional<GgufExporter> gguf;
  std::optional<CheckpointExporter> checkpoint;
  Effort effort;
  /// For ONNX: see compute_in_halves().
  bool computes_in_f16 = false;
  /// Whether to calibrate on generated_pictures(), for want of the user's.
  bool generates_pictures = false;
  /// Set where the option names a text file.
  std::optional<TextData> calibration_text;
  std::optional<TextData> judged_text;

 private:
  void check_budgets() const;
  void choose_types();
  void choose_onnx_types();
  void choose_family_types();
  void choose_methods(Engine& source);
};

}  // namespace planish
