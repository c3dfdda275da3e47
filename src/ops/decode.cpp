#include "ops/decode.h"

#include "ops/checks.h"
#include "ops/indexing.h"

namespace planish {

TensorType Decode::infer(OperandTypes in) const {
  const TensorType& codes = *in[kCodes];
  const TensorType& scale = *in[kScale];
  require(fixed_shape(codes.shape) && codes.encoding.is_plain() && scale.dtype == DType::f32 && block >= 0,
          "the codes must have a fixed shape, and the scale must be f32");
  require(!in[kZeroPoint] || (in[kZeroPoint]->dtype == codes.dtype && in[kZeroPoint]->shape == scale.shape),
          "the zero point must have the codes' type and the scale's shape");
  if (scale.rank() > 0 || block) {
    require(axis >= 0 && axis < codes.rank(), "the axis is out of range");
    Shape wanted = block ? codes.shape : Shape{codes.shape[axis]};
    if (block) wanted[axis] = *codes.shape[axis].known() / block;
    require(scale.shape == wanted && (!block || *codes.shape[axis].known() % block == 0),
            "the scale does not fit the codes");
  }
  return {DType::f32, codes.shape};
}

void Decode::evaluate(Views in, Views out) const {
  convert_elements(in[kCodes].data, in[kCodes].dtype, out[0].data, DType::f32, out[0].size());
  std::vector<float> zeros(in[kScale].size());
  if (in[kZeroPoint].data)
    convert_elements(in[kZeroPoint].data, in[kZeroPoint].dtype, zeros.data(), DType::f32, std::ssize(zeros));
  const Index whole{1, out[0].size()};
  const AxisSplit split = in[kScale].shape.empty() ? AxisSplit(whole, 0) : AxisSplit(out[0].shape, axis);
  float* next = out[0].as<float>();
  for (int64_t run = 0; run < split.outer * split.length; ++run) {
    for (int64_t inner = 0; inner < split.inner; ++inner, ++next) {
      const int64_t entry = block ? run / block * split.inner + inner : run % split.length;
      *next = (*next - zeros[entry]) * in[kScale].as<float>()[entry];
    }
  }
}

}  // namespace planish
