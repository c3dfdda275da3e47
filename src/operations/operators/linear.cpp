// Linear and LinearSparse.

#include "operations/operators/bytes.h"
#include "operations/operators/products.h"
#include "ops/byte_product.h"
#include "ops/layers.h"
#include "ops/movement.h"

namespace planish::ops {
namespace {

// [n], [1, n] or, beside a stack of weights, [b, n]; shaped to broadcast with the product.
Operand by_output(const Operand& given, const Operand& w) {
  const int64_t outputs = w.length(-2);
  if (w.rank() == 2) return given.row(outputs);
  return given.shaped_as_any({{outputs}, {1, outputs}, {w.length(0), outputs}}).viewed({kAny, 1, outputs});
}

Term scaled_sums(const Call& call, Term sums, const Operand& w) {
  if (call.has("bias")) sums = sums + by_output(call["bias"].typed({DType::i32}), w).held();
  return sums.cast(DType::f32) * scales_in(by_output(call["deq"], w));
}

Operands multiply_bytes(const Call& call, const LinearParam& param, DType result) {
  const Operand x = matrices_of(call["x"].typed({DType::i8}), param.transpose_a);
  const Operand w = matrices_of(call["w"].typed({DType::i8}), !param.transpose_b);
  const Term y = scaled_sums(call, product_of(x, w), w);
  if (!call.has("tok")) return {{y, result}};
  const int64_t rows = x.length(-2);
  const Operand tok = call["tok"].typed({DType::f32});
  return {{y * tok.shaped({rows}).viewed({rows, 1}).floats(), result}};
}

Operands multiply_floats(const Call& call, const LinearParam& param) {
  Operand x = matrices_of(call["x"].of_floats(), param.transpose_a);
  const Operand w = matrices_of(call["w"].typed({x.dtype()}), !param.transpose_b);
  if (param.matmul_type == LinearParam::MATMUL_EIN_SUM) {
    w.shaped({x.shaped({kAny, kAny, kAny}).length(1), kAny, kAny});
    return {{product_of(x.holding(x.held().transpose({1, 0, 2})), w).transpose({1, 0, 2}), x.dtype()}};
  }
  const Term y = product_of(x, w);
  if (call.has("bias")) return {{y + by_output(call["bias"].of_floats(), w).floats(), x.dtype()}};
  if (!param.en_accum) return {{y, x.dtype()}};
  const Operand acc = call["acc"].typed({DType::f32}).shaped(shape_of(y));
  call.overwrite(acc, acc.floats() + y);
  return {acc};
}

Term sparse_product(const Operand& x, const Operand& values, const Operand& places) {
  const int64_t depth = x.length(1);
  const int64_t outputs = values.shaped({kAny, SparseRow::values_in(depth)}).length(0);
  places.shaped({outputs, SparseRow::place_bytes(depth)});
  const auto stacked = [](const Operand& matrix) {
    return matrix.viewed({1, matrix.length(0), matrix.length(1)}).held();
  };
  return reshaped(stacked(x).apply(ByteProduct{}, stacked(values), stacked(places)), {x.length(0), outputs});
}

}  // namespace

Operand matrices_of(const Operand& given, bool swaps) {
  given.shaped_as_any({{kAny, kAny}, {kAny, kAny, kAny}});
  return swaps ? given.holding(given.held().move_axis(-1, -2)) : given;
}

Term product_of(const Operand& x, const Operand& w) {
  const int64_t depth = x.length(-1);
  const int64_t outputs = w.length(-2);
  if (w.length(-1) != depth || w.size() == 0)
    w.refuse(fmt::format("have some outputs, each with weights for the {} inputs of 'x'", depth));
  if (w.rank() == 3 && x.rank() == 3 && w.length(0) != x.length(0))
    w.refuse(fmt::format("hold {} matrices, as 'x' does", x.length(0)));
  if (x.dtype() != DType::i8) {
    // A weight that came as [k, n] is multiplied as it lies.
    const planish::Node* maker = w.held().value->producer;
    const Transpose* swap = maker ? maker->op.as<Transpose>() : nullptr;
    if (swap && swap->perm == (w.rank() == 2 ? Index{1, 0} : Index{0, 2, 1}))
      return x.floats().apply(MatMul{}, w.held().with(maker->inputs[0]).cast(DType::f32));
    if (w.rank() == 3) return x.floats().apply(MatMul{}, w.floats().transpose({0, 2, 1}));
    return x.floats().apply(Linear{}, w.held());
  }
  if (w.rank() == 3) {
    const Term rows = x.held();
    return (x.rank() == 3 ? rows : rows.expand(rows.integers({w.length(0), 1, 1}))).apply(ByteProduct{}, w.held());
  }
  Index shape = x.shape();
  shape.back() = outputs;
  return reshaped(x.viewed({1, kAny, depth}).held().apply(ByteProduct{}, w.viewed({1, outputs, depth}).held()), shape);
}

Definition define(const LinearParam& param) {
  const bool is_int8 = param.out_data_type != ACL_DT_UNDEFINED;
  const bool is_einsum = param.matmul_type == LinearParam::MATMUL_EIN_SUM;
  const bool is_by_token = param.quant_mode == LinearParam::PER_TOKEN;
  const char* einsum = "matmul_type MATMUL_EIN_SUM";
  require_at_most_one({{is_int8, "out_data_type"}, {param.en_accum, "en_accum"}, {is_einsum, einsum}});
  require_at_most_one({{param.has_bias, "has_bias"},
                       {param.en_accum, "en_accum"},
                       {is_einsum, einsum},
                       {is_by_token, "quant_mode PER_TOKEN"}});
  require_at_most_one({{param.transpose_a, "transpose_a"}, {is_einsum, einsum}});
  require_option(is_int8 || param.quant_mode == LinearParam::QUANT_UNDEFINED,
                 "quant_mode is for int8. Set out_data_type too.");
  Definition definition{{"x", "w", input_if(param.has_bias, "bias"), input_if(param.en_accum, "acc"),
                         input_if(is_int8, "deq"), input_if(is_by_token, "tok")}};
  if (is_int8)
    definition.build = [=, result = half_type(param.out_data_type)](Call& call) {
      return multiply_bytes(call, param, result);
    };
  else
    definition.build = [=](Call& call) { return multiply_floats(call, param); };
  return definition;
}

Definition define(const LinearSparseParam& param) {
  require_option(
      !param.transpose_a && param.transpose_b && param.tiling_k == 8 && param.tiling_n == 8,
      "transpose_a, transpose_b, tiling_k and tiling_n must keep their defaults. Linear takes other layouts.");
  return {
      {"x", "w", "bias", "deq", "idx"}, 1, [](Call& call) {
        const Operand x = call["x"].typed({DType::i8}).shaped({kAny, kAny});
        const Operand w = call["w"].typed({DType::i8});
        if (w.rank() != 2)
          w.refuse("be a dense [n, k], or come from compress_sparse. Ascend's compressed weights cannot be read");
        const Operand idx = call["idx"].typed({DType::i8, DType::u8});
        return Operands{{scaled_sums(call, idx.dtype() == DType::u8 ? sparse_product(x, w, idx) : product_of(x, w), w),
                         DType::f16}};
      }};
}

std::pair<Tensor, Tensor> compress_sparse(const Tensor& weight) {
  require_option(weight.dtype() == DType::i8 && weight.shape().size() == 2,
                 "compress_sparse takes an int8 matrix, and not {}{}.", name_of(weight.dtype()),
                 shape_text(weight.shape()));
  const int64_t rows = weight.shape()[0];
  const int64_t columns = weight.shape()[1];
  const Tensor values(DType::i8, {rows, SparseRow::values_in(columns)});
  const Tensor places(DType::u8, {rows, SparseRow::place_bytes(columns)});
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t crowded = SparseRow::pack(weight.values<int8_t>().subspan(row * columns, columns),
                                            values.values<int8_t>().data() + row * values.shape()[1],
                                            places.values<uint8_t>().data() + row * places.shape()[1]);
    require_option(
        crowded < 0,
        "compress_sparse: row {} has more than two non-zeros in the four columns from {} on. Prune it to 2:4 first.",
        row, crowded);
  }
  return {values, places};
}

}  // namespace planish::ops
