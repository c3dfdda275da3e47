#pragma once

#include "api/quantize_settings.h"
#include "calib/dataset.h"
#include "quant/quantizer.h"

namespace planish {

/// What a quantization is calibrated on and judged on, which share nothing. Either may be empty.
struct QuantizeData {
  QuantizeData(Engine& source, const QuantizeSettings& settings);

  Calibration calibration;
  std::string calibration_name;
  /// By which `eval` knows the data again.
  std::string calibration_fingerprint;
  std::string judged_name;

  // A language model has tokens, and others have samples.
  int64_t calibration_tokens = 0;
  std::vector<Window> judged_windows;
  int64_t calibration_samples = 0;
  std::vector<Example> judged_samples;
  int64_t named_classes = 0;
  std::optional<Preprocess> preprocess;

 private:
  void read_text(const Engine& source, const QuantizeSettings& settings);
  void pick_calibration_windows(const std::vector<Window>& all, const Effort& effort);
  void read_samples(Engine& source, const QuantizeSettings& settings);
};

/// For a file to keep: a folder above it means nothing elsewhere, and may be private.
std::string short_data_name(const std::string& name);

int64_t token_count(const std::vector<Sample>& samples);

}  // namespace planish
