#include "convert/onnx/operators/spatial.h"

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

Term to_codes(Term scaled, Term zero_point, DType dtype, bool saturates = true) {
  const Term exact = (is_float(dtype) ? scaled : scaled.call("Round")).cast(DType::f64) + zero_point.cast(DType::f64);
  return (saturates || !is_float(dtype) ? clamped(exact, range_of(dtype).first, range_of(dtype).second) : exact)
      .cast(dtype);
}

DType dtype_attribute(Call& n, const char* name, DType fallback) {
  return n.integer(name, 0) ? dtype_of(n.integer(name)) : fallback;
}

Results translate_quantize(Call& n) {
  const DType precision = dtype_attribute(n, "precision", size_of(n[1].dtype()) == 2 ? n[1].dtype() : DType::f32);
  return to_codes(n[0].cast(precision) / parameter_of(n, 1, precision), parameter_of(n, 2, DType::f64),
                  dtype_attribute(n, "output_dtype", n.has(2) ? n[2].dtype() : DType::u8),
                  n.integer("saturate", 1) != 0);
}

Results translate_dequantize(Call& n) {
  const Term codes = n.has(2) ? n[0].cast(DType::f32) - parameter_of(n, 2, DType::f32) : n[0].cast(DType::f32);
  return (codes * parameter_of(n, 1, DType::f32)).cast(dtype_attribute(n, "output_dtype", n[1].dtype()));
}

Results translate_dynamic_quantize(Call& n) {
  const Term x = n[0];
  const Term zero = x.scalar(0);
  const auto extreme = [&](const char* which) {
    return x.apply(Reduce{which, 0}, x.integers(axes_between(0, x.rank()))).call(which, zero);
  };
  const Term lowest = extreme("Min");
  const Term range = extreme("Max") - lowest;
  const Term scale = range.call("Equal", zero).choose(x.scalar(1), range / 255);
  const Term zero_point = to_codes(-lowest / scale, zero, DType::u8);
  return {to_codes(x / scale, zero_point, DType::u8), scale, zero_point};
}

// f64 holds these sums exactly. A vector of parameters lies along `axis`.
Term parameter_along(Call& n, size_t input, Term x, int64_t axis) {
  const Term parameter = n[input].cast(DType::f64);
  return parameter.rank() == 1 ? spread_over(x, parameter, axis) : parameter;
}

Term centred_codes(Call& n, size_t codes, size_t zero_point, int64_t axis) {
  const Term x = n[codes].cast(DType::f64);
  return n.has(zero_point) ? x - parameter_along(n, zero_point, x, axis) : x;
}

Results translate_qlinear_matmul(Call& n) {
  const Term sums = matrix_product(centred_codes(n, 0, 2, -2), centred_codes(n, 3, 5, -1));
  const Term scale =
      parameter_along(n, 1, sums, -2) * parameter_along(n, 4, sums, -1) / parameter_along(n, 6, sums, -2);
  return to_codes(sums * scale, parameter_along(n, 7, sums, -2), n[7].dtype());
}

Results translate_qlinear_conv(Call& n) {
  const Term sums = convolution(n, centred_codes(n, 0, 2, 1), centred_codes(n, 3, 5, 0),
                                n.has(8) ? n[8].cast(DType::f64) : n.builder);
  const Term scale = parameter_along(n, 1, sums, 1) * parameter_along(n, 4, sums, 1) / parameter_along(n, 6, sums, 1);
  return to_codes(sums * scale, parameter_along(n, 7, sums, 1), n[7].dtype());
}

}  // namespace

std::vector<Translator> quantization_translators() {
  return {
      {"QuantizeLinear", translate_quantize},
      {"DequantizeLinear", translate_dequantize},
      {"DynamicQuantizeLinear", translate_dynamic_quantize},
      {"MatMulInteger",
       [](Call& n) -> Results {
         return matrix_product(centred_codes(n, 0, 2, -2), centred_codes(n, 1, 3, -1)).cast(DType::i32);
       }},
      {"ConvInteger",
       [](Call& n) -> Results {
         return convolution(n, centred_codes(n, 0, 2, 1), centred_codes(n, 1, 3, 0), n.builder).cast(DType::i32);
       }},
      {"QLinearMatMul", translate_qlinear_matmul},
      {"QLinearConv", translate_qlinear_conv},
  };
}

}  // namespace planish::onnx
