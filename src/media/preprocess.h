#pragma once

#include <array>
#include <string>

#include "base/tensor.h"

namespace planish {

/// How an image becomes a model's input: (pixel * scale - mean) / deviation, at one size.
struct Preprocess {
  enum class Fit : uint8_t { crop, letterbox, stretch };
  enum class Channels : uint8_t { rgb, bgr, gray };

  int64_t height = 0;
  int64_t width = 0;
  Fit fit = Fit::crop;
  /// For a crop: the shorter side before it. 0 for as little as covers the size.
  int64_t resize = 0;
  /// For a letterbox: the pixel value of the bars.
  double fill = 0;
  bool is_bicubic = false;
  Channels channels = Channels::rgb;
  double scale = 1;
  std::array<double, 3> mean{};
  std::array<double, 3> deviation{};
  bool is_channels_last = false;
  /// Whether it resizes as PyTorch does bytes, and rounds a crop's offset down. Otherwise it resizes as PIL does, and
  /// rounds the offset to even as torchvision does.
  bool rounds_as_transformers = false;

  /// Reads `key=value,...` or a JSON object. Throws UsageError if a needed key is missing.
  static Preprocess parse(const std::string& text);
  /// The same, or the name of a file that holds it.
  static Preprocess from_argument(const std::string& argument);
  /// What parse() reads, with every key.
  std::string text() const;
  /// From u8 [height, width, 3] to f32 with a first axis of 1.
  Tensor apply(const Tensor& image) const;
};

inline constexpr const char* kPreprocessExample =
    "--preprocess size=224,fit=crop,resize=256,scale=1/255,mean=0.485,0.456,0.406,std=0.229,0.224,0.225,layout=nchw";

}  // namespace planish
