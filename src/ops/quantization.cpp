#include "ops/quantization.h"

#include <bit>

#include "ops/builder.h"

namespace planish {

TensorType Encode::infer(OperandTypes in) const {
  require(encoding.is_scaled_integers() && encoding.bits > 1 && encoding.scales.size() == 1 &&
              encoding.scales[0].dtype == DType::f32,
          "activations take integer codes with one level of f32 scales");
  require(in[kScale] ? encoding.scales[0].group == 0 : float_width(*in[0]) > 0 && !in[kZeroPoint],
          "a given scale has no groups, and a zero point needs one");
  for (const TensorType* operand : in) {
    if (!operand) continue;
    require(operand->dtype == DType::f32 && operand->rank() <= in[0]->rank(), "operands must be f32, and fit x");
    for (auto length = in[0]->shape.end() - operand->rank(); const Dim& dim : operand->shape)
      require(dim == *length++ || dim == 1, "the scale and the zero point must broadcast to x");
  }
  return {DType::f32, in[0]->shape, encoding};
}

Value* Encode::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  const Term top_code = x.scalar((1 << (encoding.bits - 1)) - 1);
  if (in[kScale]) {
    const Term zero = in[kZeroPoint] ? x.with(in[kZeroPoint]) : x.scalar(0);
    const Term codes = ((x / x.with(in[kScale])).call("Round") + zero).call("Min", top_code).call("Max", -top_code);
    return ((codes - zero) * x.with(in[kScale])).value;
  }
  Terms groups;
  const int64_t group = encoding.scales[0].group ? encoding.scales[0].group : x.width();
  require(x.width() / group <= 1 << 16, "there are too many groups");
  for (int64_t first = 0; first < x.width(); first += group) {
    const Term part = x.width() <= group ? x : x.columns(first, first + group);
    const Term peak = part.call("Abs").reduce("Max", {-1});
    const Term inverse = (peak < kNegligible).choose(x.scalar(0), top_code / peak);
    groups.push_back((part * inverse).call("Round") * (peak / top_code));
  }
  return concat(groups, -1).value;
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
