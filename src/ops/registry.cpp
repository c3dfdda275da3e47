#include "ops/registry.h"

#include "ops/attention.h"
#include "ops/builder.h"
#include "ops/layers.h"
#include "ops/quantization.h"

namespace planish {

const std::vector<Op>& stored_operators() {
  static const std::vector<Op> all{
      Activation{}, Add{},     Attention{}, Cast{}, Concat{},    Cos{},    Div{},     Encode{},    Erf{},
      Gather{},     Gram{},    LayerNorm{}, Less{}, Linear{},    MatMul{}, Mul{},     Positions{}, ReduceMean{},
      Relu{},       Reshape{}, RmsNorm{},   Rope{}, RopeTable{}, Rotate{}, Sigmoid{}, Sin{},       Slice{},
      Softmax{},    Sqrt{},    Sub{},       Tanh{}, Transpose{}, Where{},
  };
  return all;
}

}  // namespace planish
