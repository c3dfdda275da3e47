#include "ops/registry.h"

#include "ops/attention.h"
#include "ops/builder.h"
#include "ops/layers.h"
#include "ops/quantization.h"

namespace planish {

const std::vector<Op>& stored_operators() {
  static const std::vector<Op> all{
      Activation{}, Add{},       Attention{}, Encode{},  Gather{}, LayerNorm{}, Linear{},
      Mul{},        Positions{}, Reshape{},   RmsNorm{}, Rope{},   RopeTable{}, Rotate{},
  };
  return all;
}

}  // namespace planish
