#pragma once

#include <functional>
#include <memory>

#include "base/file.h"
#include "base/tensor.h"
#include "convert/onnx/proto.h"

namespace planish::onnx {

/// A model's file and its external data. Tensors stay mapped where they are aligned.
class TensorReader {
 public:
  /// Is given the name of a file of external data, within the model's folder, before it is opened.
  using Provider = std::function<void(const Path&)>;

  TensorReader(const Path& model, Provider provide);

  Bytes model_bytes() const;
  Tensor read(const TensorProto& tensor);
  /// Throws unless its data lies within a file in the model's folder.
  void check_external(const TensorProto& tensor) { external_bytes(tensor, 0); }
  /// The model and the external files that have been read.
  std::vector<Path> files() const;
  /// Call it before expanding weights to that size. Throws if they grow out of all proportion to the files.
  void count_expansion(uint64_t bytes);

 private:
  using Mapping = std::shared_ptr<const MappedFile>;
  std::pair<Bytes, Mapping> external_bytes(const TensorProto& tensor, uint64_t expected);

  Path model_;
  Provider provide_;
  uint64_t expanded_bytes_ = 0;
  std::map<Path, Mapping> mappings_;
};

}  // namespace planish::onnx
