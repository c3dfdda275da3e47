#include "convert/onnx/operators/quantization.h"

#include "convert/onnx/operators/spatial.h"
#include "ops/quantization.h"

namespace planish::onnx {
namespace {

// A scale or a zero point for the whole tensor, for each index along an axis, or for each block of them.
Term spread_over(Term x, Term parameter, int64_t axis, int64_t block = 0) {
  if (product(parameter.shape()) == 1) return parameter.reshape({});
  if (block == 0) return along_axis(parameter, axis, x.rank());
  return parameter.take(axis, x.size(axis).count_up() / x.integer(block));
}

Term parameter_of(Call& n, size_t input, DType dtype) {
  const int64_t axis = n.integer("axis", 1);
  const int64_t block = n.integer("block_size", 0);
  return n.has(input) ? spread_over(n[0], n[input].cast(dtype), axis, block) : n.builder.integer(0).cast(dtype);
}

DType dtype_attribute(Call& n, const char* name, DType fallback) {
  return n.integer(name, 0) ? dtype_of(n.integer(name)) : fallback;
}

Results translate_quantize(Call& n) {
  const DType precision = dtype_attribute(n, "precision", size_of(n[1].dtype()) == 2 ? n[1].dtype() : DType::f32);
  return to_codes(n[0].cast(precision) / parameter_of(n, 1, precision), parameter_of(n, 2, DType::f32),
                  dtype_attribute(n, "output_dtype", n.has(2) ? n[2].dtype() : DType::u8),
                  n.integer("saturate", 1) != 0);
}

Results translate_dequantize(Call& n) {
  const Term codes = n.has(2) ? n[0].cast(DType::f32) - parameter_of(n, 2, DType::f32) : n[0].cast(DType::f32);
  return (codes * parameter_of(n, 1, DType::f32)).cast(dtype_attribute(n, "output_dtype", n[1].dtype()));
}

// f32 sums products of codes exactly while they stay below 2^24. So a longer sum is taken in parts, joined in i32.
class ExactSums {
 public:
  explicit ExactSums(Call& n) : n_(n) {}

  /// `product` multiplies centred codes. `a_axis` and `b_axis` are summed over, with `taps` products for each index.
  Term operator()(int64_t a_axis, int64_t b_axis, int64_t taps, bool can_split,
                  const std::function<Term(Term, Term, DType)>& product) const {
    const Term a = n_[0];
    const Term b = n_[1];
    require(size_of(a.dtype()) == 1 && size_of(b.dtype()) == 1, "it takes codes of 8 bits");
    const std::optional<int64_t> depth = b.shape()[checked_axis(b_axis, b.rank())].known();
    const int64_t step = (1 << 24) / (largest(0) * largest(1)) / std::max<int64_t>(taps, 1);
    if (depth && *depth <= step) return product(a, b, DType::f32).cast(DType::i32);
    if (!depth || !can_split || *depth > kMaxParts * step) return product(a, b, DType::f64).cast(DType::i32);
    same_length(a.shape()[checked_axis(a_axis, a.rank())], *depth, "the inner lengths must agree");
    Term total;
    for (int64_t first = 0; first < *depth; first += step) {
      const int64_t end = first + step < *depth ? first + step : INT64_MAX;
      const Term part = product(a.slice(a_axis, first, end), b.slice(b_axis, first, end), DType::f32).cast(DType::i32);
      total = total.value ? total + part : part;
    }
    return total;
  }

 private:
  static constexpr int64_t kMaxParts = 1024;

  // Of the centred codes.
  int64_t largest(size_t input) const {
    const Value* zero = n_.optional(2 + input);
    const bool is_symmetric = !zero || (zero->type.elements && std::ranges::all_of(known_numbers(zero->type),
                                                                                   [](double z) { return z == 0; }));
    return n_[input].dtype() == DType::i8 && is_symmetric ? 128 : 255;
  }

  Call& n_;
};

Results translate_matmul_integer(Call& n) {
  return ExactSums(n)(-1, n[1].rank() == 1 ? 0 : -2, 1, true, [&](Term a, Term b, DType dtype) {
    return matrix_product(centred_codes(n, a, 2, -2).cast(dtype), centred_codes(n, b, 3, -1).cast(dtype));
  });
}

Results translate_conv_integer(Call& n) {
  require(n[1].rank() > 2, "the weight has too few axes");
  const int64_t taps = product(Shape(n[1].shape().begin() + 2, n[1].shape().end())).known().value_or(kMaxElements);
  return ExactSums(n)(1, 1, taps, n.integer("group", 1) == 1, [&](Term x, Term weight, DType dtype) {
    return convolution(n, centred_codes(n, x, 2, 1).cast(dtype), centred_codes(n, weight, 3, 0).cast(dtype), n.builder);
  });
}

// The sums may be rounded, as they are anyway once they meet an f32 scale.
Term requantized(Call& n, Term sums, int64_t x_axis, int64_t weight_axis) {
  const Term scale = parameter_along(n, 1, sums, x_axis) * parameter_along(n, 4, sums, weight_axis) /
                     parameter_along(n, 6, sums, x_axis);
  return to_codes(sums * scale, parameter_along(n, 7, sums, x_axis), n[7].dtype());
}

Results translate_qlinear_matmul(Call& n) {
  return requantized(n, matrix_product(centred_codes(n, n[0], 2, -2), centred_codes(n, n[3], 5, -1)), -2, -1);
}

Results translate_qlinear_conv(Call& n) {
  const Term bias = n.has(8) ? n[8].cast(DType::f32) : n.builder;
  return requantized(n, convolution(n, centred_codes(n, n[0], 2, 1), centred_codes(n, n[3], 5, 0), bias), 1, 1);
}

}  // namespace

Term to_codes(Term scaled, Term zero_point, DType dtype, bool saturates) {
  const DType wide = is_float(dtype) || size_of(dtype) > 2 ? DType::f64 : DType::f32;
  const Term exact = (is_float(dtype) ? scaled : scaled.call("Round")).cast(wide) + zero_point.cast(wide);
  return (saturates || !is_float(dtype) ? clamped(exact, range_of(dtype).first, range_of(dtype).second) : exact)
      .cast(dtype);
}

Terms dynamic_codes(Term x) {
  const Values grid = x.graph->add_node(SpanningGrid{}, {x.value});
  const Term scale = x.with(grid[0]);
  const Term zero_point = x.with(grid[1]);
  return {to_codes(x / scale, zero_point, DType::u8), scale, zero_point.cast(DType::u8)};
}

Term parameter_along(Call& n, size_t input, Term x, int64_t axis) {
  const Term parameter = n[input].cast(DType::f32);
  return parameter.rank() == 1 ? spread_over(x, parameter, axis) : parameter;
}

Term centred_codes(Call& n, Term codes, size_t zero_point, int64_t axis) {
  const Term x = codes.cast(DType::f32);
  return n.has(zero_point) ? x - parameter_along(n, zero_point, x, axis) : x;
}

std::vector<Translator> quantization_translators() {
  return {
      {"QuantizeLinear", translate_quantize},
      {"DequantizeLinear", translate_dequantize},
      {"DynamicQuantizeLinear", [](Call& n) -> Results { return dynamic_codes(n[0]); }},
      {"MatMulInteger", translate_matmul_integer},
      {"ConvInteger", translate_conv_integer},
      {"QLinearMatMul", translate_qlinear_matmul},
      {"QLinearConv", translate_qlinear_conv},
  };
}

}  // namespace planish::onnx
