#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace planish {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// A model's tensors, found by their names without the prefixes that training tools add.
class Checkpoint {
 public:
  Checkpoint(std::map<std::string, Tensor> tensors, std::string origin);
  /// Gives tensors that have a shape but no data, to plan work before the weights are fetched.
  static Checkpoint of_shapes_only();

  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// In f32, f16 or bf16, under the name that it has in the file. A missing one is reported by finish().
  NamedTensor take(const std::string& name, const std::vector<int64_t>& shape);
  /// Throws if tensors were missing, or if some whose names start with `layer_prefix` are left over. Other leftovers,
  /// such as the head for another task, get a warning.
  void finish(const std::string& layer_prefix) const;

 private:
  std::map<std::string, NamedTensor> tensors_;
  std::string origin_;
  std::vector<std::string> missing_;
  bool shapes_only_ = false;
};

}  // namespace planish
