#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/encoded_tensor.h"

namespace planish {

/// Under the name that it has in the file.
struct StoredWeight {
  std::string name;
  Constant data;
};

/// A model's tensors, found by their names without the prefixes that training tools add.
class Checkpoint {
 public:
  Checkpoint(const std::map<std::string, Tensor>& tensors, std::string origin);
  Checkpoint(std::map<std::string, Constant> weights, std::string origin);
  /// Gives tensors that have a shape but no data, to plan work before the weights are fetched.
  static Checkpoint of_shapes_only();

  bool is_shapes_only() const { return shapes_only_; }
  bool has(const std::string& name) const { return weights_.contains(name); }
  /// In any encoding of f32. A missing one has no data, and is reported by finish().
  StoredWeight take(const std::string& name, const std::vector<int64_t>& shape);
  /// Names that start with `prefix` get `replacement` in its place.
  void rename(const std::string& prefix, const std::string& replacement);
  /// Forgets the tensors whose names start so, which are known to serve something else.
  void discard(const std::string& prefix);
  /// Leaving a tensor whose name starts so would change the result.
  void require_used(std::string prefix) { required_prefixes_.push_back(std::move(prefix)); }
  /// Throws if tensors were missing, or required ones are left over. Other leftovers, such as the head for another
  /// task, get a warning.
  void finish() const;

 private:
  void add(const std::string& key, StoredWeight weight);

  std::map<std::string, StoredWeight> weights_;
  std::string origin_;
  std::vector<std::string> missing_;
  std::vector<std::string> required_prefixes_;
  bool shapes_only_ = false;
};

}  // namespace planish
