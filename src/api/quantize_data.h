#pragma once

#include "api/quantize_settings.h"
#include "calib/dataset.h"
#include "quant/quantizer.h"

namespace planish {

/// A language model has windows, and others have samples.
struct JudgedData {
  std::string name;
  std::vector<Window> windows;
  std::vector<Example> samples;
  int64_t named_classes = 0;
  /// Whether the source's own accuracy on the windows is wanted, which takes another pass.
  bool scores_source = false;
  /// What a bad verdict advises, if not more bits.
  std::string remedy;
};

/// What a quantization is calibrated on and judged on, which share nothing. Either may be empty.
struct QuantizeData {
  QuantizeData(Engine& source, const QuantizeSettings& settings);

  void describe_calibration(QuantizeReport& report) const;

  Calibration calibration;
  std::string calibration_name;
  // By which `eval` knows the data again. The second is empty without `searched`.
  std::string calibration_fingerprint;
  std::string search_fingerprint;
  /// Those that the source was made with.
  std::vector<std::string> earlier_fingerprints;
  // A language model has tokens, and others have samples.
  int64_t calibration_tokens = 0;
  int64_t calibration_samples = 0;
  JudgedData judged;
  /// For a budget of accuracy: other data of the same kind, which guides the search.
  JudgedData searched;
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
