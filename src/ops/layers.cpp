#include "ops/layers.h"

#include <numbers>

#include "ops/gradient.h"

namespace planish {
namespace {

Term divided_by_rms(Term x, float epsilon) { return x / ((x * x).reduce("Mean", {-1}) + epsilon).call("Sqrt"); }

Value* plus_optional(Term x, Value* bias) { return (bias ? x + x.with(bias) : x).value; }

TensorType infer_norm(OperandTypes in, float epsilon) {
  require(epsilon >= 0, "epsilon must not be negative");
  for (const TensorType* vector : in.subspan(1)) require_vector(vector, float_width(*in[0]));
  return {DType::f32, in[0]->shape};
}

// A constant is decoded in parts, so that no f32 copy of it is kept, and a large one never exists whole.
Term times_rows_of(Term x, Term matrix) {
  if (!matrix.value->constant) return x.apply(Linear{}, matrix.transpose({1, 0}));
  constexpr int64_t kMostDecoded = 1 << 21;
  const int64_t rows = x.width();
  const int64_t step = round_up(ceil_div(rows, ceil_div(rows * matrix.width(), kMostDecoded)), Encoding::kWeightGroup);
  Term sum;
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t end = std::min(rows, first + step);
    const Term part = x.columns(first, end).apply(Linear{}, decoded_rows(matrix, first, end).transpose({1, 0}));
    sum = first ? sum + part : part;
  }
  return sum;
}

}  // namespace

TensorType Linear::infer(OperandTypes in) const {
  const TensorType& weight = *in[1];
  const bool is_narrower = weight.dtype == DType::f16 || weight.dtype == DType::bf16 || weight.dtype == DType::i8;
  require(weight.dtype == DType::f32 || is_narrower, "the weight must hold floats or i8");
  require(weight.rank() == 2 && weight.shape[0].known() > 0 && weight.shape[1] == float_width(*in[0]),
          "the weight must be [outputs, inputs], with as many inputs as the last axis is long");
  require_vector(in[2], *weight.shape[0].known());
  return with_width(*in[0], weight.shape[0]);
}

Value* Linear::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  const Term y = as_matrix(x).apply(MatMul{}, x.with(in[1]).cast(DType::f32).transpose({1, 0}));
  return plus_optional(y.reshape(with_width(in[0]->type, y.width()).shape), in[2]);
}

void Linear::gradient(Backward& pass) const {
  const Term seed = pass.seed();
  if (pass.wants(0)) pass.give(0, times_rows_of(seed, pass.in(1)));
  if (pass.wants(1)) pass.give(1, as_rows(seed).transpose({1, 0}).apply(MatMul{}, as_rows(pass.in(0))));
  pass.give_summed(2, seed);
}

TensorType RmsNorm::infer(OperandTypes in) const { return infer_norm(in, epsilon); }

Value* RmsNorm::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  return (divided_by_rms(x, epsilon) * x.with(in[1])).value;
}

TensorType LayerNorm::infer(OperandTypes in) const { return infer_norm(in, epsilon); }

Value* LayerNorm::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  return plus_optional(divided_by_rms(x - x.reduce("Mean", {-1}), epsilon) * x.with(in[1]), in[2]);
}

ActivationKind Activation::kind() const {
  if (function == "relu") return ActivationKind::relu;
  if (function == "silu") return ActivationKind::silu;
  if (function == "gelu") return ActivationKind::gelu;
  if (function == "gelu_tanh") return ActivationKind::gelu_tanh;
  fail("unknown function '{}'", function);
}

TensorType Activation::infer(OperandTypes in) const {
  kind();
  require(in[0]->dtype == DType::f32, "the operand must be f32");
  return {DType::f32, in[0]->shape};
}

Value* Activation::decompose(Graph& graph, const Values& in) const {
  const Term x{&graph, in[0]};
  if (kind() == ActivationKind::relu) return x.call("Relu").value;
  if (kind() == ActivationKind::silu) return (x * x.call("Sigmoid")).value;
  const Term step = kind() == ActivationKind::gelu
                        ? (x * (1 / std::numbers::sqrt2_v<float>)).call("Erf")
                        : ((x + x * x * x * 0.044715F) * std::sqrt(2 / std::numbers::pi_v<float>)).call("Tanh");
  return (x * 0.5F * (step + 1)).value;
}

TensorType AddGram::infer(OperandTypes in) const {
  const int64_t width = float_width(*in[1]);
  require(*in[0] == TensorType{DType::f32, {width, width}}, "the total must be a square as wide as the rows");
  return {DType::i64};
}

void AddGram::evaluate(Views in, Views out) const {
  const int64_t width = in[1].columns();
  const float* x = in[1].as<float>();
  for (int64_t entry = 0; entry < width * width; ++entry) {
    double sum = in[0].as<float>()[entry];
    for (int64_t start = 0; start < in[1].size(); start += width)
      sum += double{x[start + entry / width]} * x[start + entry % width];
    in[0].as<float>()[entry] = static_cast<float>(sum);
  }
  *out[0].as<int64_t>() = in[1].rows();
}

}  // namespace planish
