#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/encoded_tensor.h"

namespace planish {

/// What a quantized module does to its input before the product.
struct LinearInput {
  /// The input that each column of the weight multiplies. Empty if they are in their own order.
  std::vector<int64_t> order;
  /// Plain if it is not rounded. The others are an Encode's operands; a scale of 0 is found as the model runs.
  Encoding encoding;
  float scale = 0;
  float zero_point = 0;

  bool operator==(const LinearInput&) const = default;
};

/// Under the name that it has in the file.
struct StoredWeight {
  std::string name;
  Constant data;
  LinearInput input;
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
  /// Likewise, for a caller that honours `input`.
  StoredWeight take_with_input(const std::string& name, const std::vector<int64_t>& shape);
  /// Names that start with `prefix` get `replacement` in its place.
  void rename(const std::string& prefix, const std::string& replacement);
  /// Forgets the tensors whose names start so, which are known to serve something else.
  void discard(const std::string& prefix);
  /// Leaving a tensor whose name starts so would change the result.
  void require_used(std::string prefix) { required_prefixes_.push_back(std::move(prefix)); }
  /// Throws if tensors were missing, or required ones are left over. Other leftovers, such as the head for another
  /// task, get a warning.
  void finish() const;

  // For formats that spread one weight over several tensors.
  const std::map<std::string, StoredWeight>& weights() const { return weights_; }
  const std::string& origin() const { return origin_; }
  /// Null if there is none.
  Constant remove(const std::string& name);
  void add(const std::string& key, StoredWeight weight);

 private:
  std::map<std::string, StoredWeight> weights_;
  std::string origin_;
  std::vector<std::string> missing_;
  std::vector<std::string> required_prefixes_;
  bool shapes_only_ = false;
};

}  // namespace planish
