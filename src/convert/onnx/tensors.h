#pragma once

#include <memory>

#include "base/file.h"
#include "base/tensor.h"
#include "convert/onnx/proto.h"

namespace planish::onnx {

/// A model's file and its external data. Tensors stay mapped where they are aligned.
class TensorReader {
 public:
  explicit TensorReader(const Path& model);

  Bytes model_bytes() const;
  Tensor read(const TensorProto& tensor);
  /// The model and the external files that have been read.
  std::vector<Path> files() const;

 private:
  using Mapping = std::shared_ptr<const MappedFile>;
  std::pair<Bytes, Mapping> external_bytes(const TensorProto& tensor, uint64_t expected);

  Path model_;
  std::map<Path, Mapping> mappings_;
};

}  // namespace planish::onnx
