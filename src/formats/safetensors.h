#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "planish/tensor.h"

namespace planish {

/// The format's own limit.
inline constexpr uint64_t kMaxSafetensorsHeaderBytes = 100'000'000;

/// A mapped safetensors file whose header has been checked against its length.
class SafetensorsFile {
 public:
  /// Messages call the file `display_name`, or else by its path.
  explicit SafetensorsFile(const Path& path, std::string display_name = {});

  /// Read-only views that keep the mapping alive. Only a misaligned tensor is a copy.
  const std::map<std::string, Tensor>& tensors() const { return tensors_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  /// The length of the whole file.
  uint64_t bytes() const { return bytes_; }

 private:
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, std::string> metadata_;
  uint64_t bytes_ = 0;
};

struct TensorEntry {
  std::string name;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
};

/// What precedes the data: the length and the JSON, padded with spaces so that the whole is a multiple of 64 bytes
/// and at least `padded_to`. The format allows no gaps, so the tensors follow back to back.
std::string safetensors_header(std::span<const TensorEntry> in_file_order,
                               const std::map<std::string, std::string>& metadata, size_t padded_to = 0);

}  // namespace planish
