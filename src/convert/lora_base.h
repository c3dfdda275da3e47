#pragma once

#include <map>
#include <string>
#include <vector>

#include "convert/low_rank.h"

// Fits an adapter's tensors to the weights of its base. What does not fit ends in BaseWeights::misfit().

namespace planish {

/// By an adapter's names. A checkpoint may lack the outermost module of the class that was trained, or have one more.
class BaseWeights {
 public:
  BaseWeights(std::map<std::string, Tensor>& weights, std::string adapter);

  Tensor* find(const std::string& name);
  Tensor& at(const std::string& name);
  void put(const std::string& name, const Tensor& tensor) { (find(name) ? *find(name) : weights_[name]) = tensor; }
  [[noreturn]] void misfit(std::string_view how) const;

 private:
  std::map<std::string, Tensor>& weights_;
  std::string adapter_;
  std::map<std::string, Tensor*> by_name_;
  std::map<std::string, Tensor*> by_inner_name_;
};

/// The table in f32, with `rows` in the places `ids`.
Tensor with_rows(const Tensor& table, const std::vector<int64_t>& ids, const Tensor& rows, const BaseWeights& base);
/// From a module's `parts`, such as "lora_A.weight". A convolution's factors count as matrices.
LowRankUpdate update_of(const std::string& module, const std::map<std::string, Tensor>& parts, const Tensor& weight,
                        bool is_conv1d, const BaseWeights& base);
Tensor with_bias_update(const Tensor& bias, const Tensor& update, float scale, const BaseWeights& base);

}  // namespace planish
