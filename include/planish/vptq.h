#pragma once

#include "planish/model.h"

namespace planish {

/// One VQuantLinear of a VPTQ checkpoint, on planish's kernels. Use it from one thread at a time.
class PLANISH_API VptqLayer {
 public:
  /// `settings` is the layer's JSON object from config_for_layers. The tensors are copied, and have their names within
  /// the module, such as "indices" and "centroids.weight".
  VptqLayer(const std::string& settings, const std::map<std::string, Tensor>& tensors,
            const RuntimeOptions& options = {});
  VptqLayer(VptqLayer&&) noexcept;
  VptqLayer& operator=(VptqLayer&&) noexcept;
  ~VptqLayer();

  /// Takes floats [rows, in_features], and gives f32 [rows, out_features] with the bias added.
  Tensor multiply(const Tensor& x);
  /// The weight, as f32 [out_features, in_features].
  Tensor expand();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace planish
