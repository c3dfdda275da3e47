#pragma once

#include <map>

#include "planish/quantize.h"

namespace planish {

/// An empty string or a 0 asks for the default.
struct CompressOptions {
  std::string output;  ///< A .planish or .onnx file. By default NAME-compressed.planish, in the working folder.
  /// At most one budget: the share of the multiply-accumulates, or of the parameters, that may stay.
  double macs = 0;
  double parameters = 0;
  /// The share that may stay of each layer whose weight's name holds a shell pattern. A budget leaves those alone.
  std::map<std::string, double> ratios;
  std::string method;     ///< A list, with commas, of weight-svd, spatial-svd and channel-pruning. By default all.
  int64_t multiple = 32;  ///< Of which ranks and numbers of channels are multiples, but in narrow layers.
  /// The rest are as in QuantizeOptions.
  std::string effort;
  std::string calibration;
  std::string data;
  BatchSource calibration_batches;
  BatchSource data_batches;
  std::string preprocess;
  std::vector<std::string> exclude;
  RuntimeOptions runtime;
  /// Whether all weights are then fine-tuned on the calibration data, towards the source's outputs.
  bool tunes = false;
};

struct CompressReport {
  /// Multiply-accumulates are those of linear layers and convolutions, for one sample.
  struct Cost {
    double macs = 0;
    double parameters = 0;
  };

  struct Layer {
    std::string name;
    std::string method;  ///< "none" if it only lost outputs that the next layer pruned.
    int64_t rank = 0;    ///< For pruning, the channels that stay.
    Cost source;
    Cost result;
  };

  /// The written file against the source. Its `layers` are empty.
  QuantizeReport measured;
  Cost source;
  Cost result;
  /// Those that changed.
  std::vector<Layer> layers;
};

/// Writes a float model with fewer or narrower layers, reopens it and measures it. On any error no output remains.
PLANISH_API CompressReport compress(const std::string& model, const CompressOptions& options);

}  // namespace planish
