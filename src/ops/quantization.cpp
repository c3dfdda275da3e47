#include "ops/quantization.h"

#include <bit>

#include "ops/builder.h"

namespace planish {

TensorType Encode::infer(OperandTypes in) const {
  float_width(*in[0]);
  require(encoding.is_integer() && encoding.bits > 1 && encoding.scales.size() == 1 &&
              encoding.scales[0].dtype == DType::f32,
          "activations take integer codes with one level of f32 scales");
  return {DType::f32, in[0]->shape, encoding};
}

void Encode::evaluate(Views in, Views out) const {
  const int64_t width = in[0].columns();
  const int64_t group = encoding.scales[0].group ? encoding.scales[0].group : width;
  const auto top_code = static_cast<float>((1 << (encoding.bits - 1)) - 1);
  for (int64_t row = 0; row < in[0].rows(); ++row) {
    const float* x = in[0].as<float>() + row * width;
    float* y = out[0].as<float>() + row * width;
    for (int64_t first = 0; first < width; first += group) {
      const int64_t end = std::min(width, first + group);
      float peak = 0;
      for (int64_t i = first; i < end; ++i) peak = std::max(peak, std::abs(x[i]));
      const float inverse = peak < kNegligible ? 0 : top_code / peak;
      for (int64_t i = first; i < end; ++i) y[i] = std::nearbyint(x[i] * inverse) * (peak / top_code);
    }
  }
}

TensorType Rotate::infer(OperandTypes in) const {
  require(block >= kMinBlock && block <= kMaxBlock && std::has_single_bit(static_cast<uint64_t>(block)) &&
              float_width(*in[0]) % block == 0,
          "the block must be a power of two from 8 to 1024 that divides the last axis");
  return {DType::f32, in[0]->shape};
}

Value* Rotate::decompose(Graph& graph, const Values& in) const {
  const Tensor hadamard(DType::f32, {block, block});
  const float entry = 1 / std::sqrt(static_cast<float>(block));
  for (int64_t i = 0; i < block * block; ++i)
    hadamard.values<float>()[i] = std::popcount(static_cast<uint64_t>(i / block & i % block)) % 2 ? -entry : entry;
  const Term x{&graph, in[0]};
  const Term blocks = x.reshape({product(with_width(in[0]->type, x.width() / block).shape), block});
  return blocks.apply(MatMul{}, x.constant(hadamard)).reshape(x.shape()).value;
}

}  // namespace planish
