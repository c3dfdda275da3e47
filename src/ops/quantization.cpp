#include "ops/quantization.h"

#include <bit>

#include "ops/gradient.h"

namespace planish {
namespace {

Term clamped(Term x, double lowest, double highest) {
  return x.call("Min", x.scalar(highest)).call("Max", x.scalar(lowest));
}

Term on_grid(Term x, const Encoding& encoding, Term scale, Term zero) {
  if (encoding.codes == Encoding::Codes::fp8)
    return clamped(x / scale, -Encode::kLargestFp8, Encode::kLargestFp8).cast(DType::f8e4m3fn).cast(DType::f32) * scale;
  const double top = encoding.numbers().back();
  return (clamped((x / scale).call("Round") + zero, encoding.is_integer() ? -top : 0, top) - zero) * scale;
}

Term on_own_grid(Term group, const Encoding& encoding) {
  const bool is_fp8 = encoding.codes == Encoding::Codes::fp8;
  const double top = is_fp8 ? Encode::kLargestFp8 : encoding.numbers().back();
  const auto usable = [](Term scale) { return scale.call("Max", scale.scalar(Encode::kNegligible)); };
  if (!encoding.zero_points.empty()) {
    const Term lowest = group.reduce("Min", {-1}).call("Min", group.scalar(0));
    const Term scale = usable((group.reduce("Max", {-1}).call("Max", group.scalar(0)) - lowest) / top);
    return on_grid(group, encoding, scale, (-lowest / scale).call("Round"));
  }
  const Term peak = group.call("Abs").reduce("Max", {-1});
  if (is_fp8) return on_grid(group, encoding, usable(peak / top), {});
  if (!encoding.is_integer()) return on_grid(group, encoding, usable(peak / (top / 2)), group.scalar((top + 1) / 2));
  const Term inverse = (peak < Encode::kNegligible).choose(group.scalar(0), group.scalar(top) / peak);
  return (group * inverse).call("Round") * (peak / top);
}

}  // namespace

TensorType Encode::infer(OperandTypes in) const {
  require(encoding.is_packed() && encoding.codes != Encoding::Codes::iq4 && encoding.bits > 1 &&
              encoding.scales.size() == 1 && encoding.scales[0].dtype == DType::f32 && encoding.offsets.empty(),
          "activations take integer or fp8 codes with one level of f32 scales");
  require(encoding.zero_points.empty() ||
              (encoding.codes == Encoding::Codes::natural && encoding.zero_points == encoding.scales && !in[kScale]),
          "zero points are found only for natural codes, along with their scales");
  require(encoding.codes != Encoding::Codes::fp8 || !in[kZeroPoint], "fp8 has no zero point");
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
  if (in[kScale])
    return on_grid(x, encoding, x.with(in[kScale]), in[kZeroPoint] ? x.with(in[kZeroPoint]) : x.scalar(0)).value;
  Terms groups;
  const int64_t group = encoding.scales[0].group ? encoding.scales[0].group : x.width();
  if (x.width() > group && x.width() % group == 0) {
    const Term rows = x.reshape({product(with_width(in[0]->type, x.width() / group).shape), group});
    return on_own_grid(rows, encoding).reshape(x.shape()).value;
  }
  require(x.width() / group <= 1 << 16, "there are too many groups");
  for (int64_t first = 0; first < x.width(); first += group)
    groups.push_back(on_own_grid(x.width() <= group ? x : x.columns(first, first + group), encoding));
  return concat(groups, -1).value;
}

void Encode::gradient(Backward& pass) const {
  // A given scale may saturate, and may itself be learned.
  if (pass.in(kScale).value) return pass.use_decomposition();
  pass.give(0, pass.seed());
}

Value* SpanningGrid::encode(Graph& graph, Value* x) {
  const Values grid = graph.add_node(SpanningGrid{}, {x});
  return graph.add(Encode{encoding()}, {x, grid[0], grid[1]});
}

Types SpanningGrid::infer(OperandTypes in) const {
  require(in[0]->dtype == DType::f32, "the operand must be f32");
  return {{DType::f32}, {DType::f32}};
}

Values SpanningGrid::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  const Term zero = x.scalar(0);
  const auto extreme = [&](const char* which) {
    return x.apply(Reduce{which, 0}, x.integers(axes_between(0, x.rank()))).call(which, zero);
  };
  const Term lowest = extreme("Min");
  const Term range = extreme("Max") - lowest;
  const Term scale = range.call("Equal", zero).choose(x.scalar(1), range / 255);
  return {scale.value, clamped((-lowest / scale).call("Round"), 0, 255).value};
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

void Rotate::gradient(Backward& pass) const { pass.give(0, pass.seed().apply(*this)); }

}  // namespace planish
