#include "ops/reduction.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/indexing.h"

namespace planish {

TensorType ReduceMean::infer(OperandTypes in) const {
  require(in[0]->dtype == DType::f32, "the operand must be f32");
  TensorType result{DType::f32, in[0]->shape};
  result.shape[checked_axis(axis, result.rank())] = 1;
  return result;
}

void ReduceMean::evaluate(Views in, Views out) const {
  const AxisSplit split(in[0].shape, axis);
  for (int64_t line = 0; line < split.outer * split.inner; ++line) {
    double sum = 0;
    for (int64_t i = 0; i < split.length; ++i)
      sum += in[0].as<float>()[split.at(line / split.inner, i, line % split.inner)];
    out[0].as<float>()[line] = static_cast<float>(sum / static_cast<double>(split.length));
  }
}

TensorType Softmax::infer(OperandTypes in) const {
  require(in[0]->dtype == DType::f32, "the operand must be f32");
  checked_axis(axis, in[0]->rank());
  return {DType::f32, in[0]->shape};
}

void Softmax::evaluate(Views in, Views out) const {
  const AxisSplit split(in[0].shape, axis);
  const float* x = in[0].as<float>();
  for (int64_t line = 0; line < split.outer * split.inner; ++line) {
    const auto at = [&](int64_t i) { return split.at(line / split.inner, i, line % split.inner); };
    double peak = -HUGE_VAL;
    double sum = 0;
    for (int64_t i = 0; i < split.length; ++i) peak = std::max<double>(peak, x[at(i)]);
    for (int64_t i = 0; i < split.length; ++i) sum += std::exp(x[at(i)] - peak);
    for (int64_t i = 0; i < split.length; ++i)
      out[0].as<float>()[at(i)] = static_cast<float>(std::exp(x[at(i)] - peak) / sum);
  }
}

TensorType MatMul::infer(OperandTypes in) const {
  const Shape& a = in[0]->shape;
  const Shape& b = in[1]->shape;
  require(in[0]->dtype == DType::f32 && in[1]->dtype == DType::f32, "the operands must be f32");
  require(a.size() >= 2 && b.size() >= 2 && a.back() == b[b.size() - 2], "the inner lengths must agree");
  Shape shape = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.insert(shape.end(), {a[a.size() - 2], b.back()});
  return {DType::f32, shape};
}

void MatMul::evaluate(Views in, Views out) const {
  const auto batch_of = [](const TensorView& view) { return view.shape.first(view.shape.size() - 2); };
  const int64_t rows = out[0].shape[out[0].shape.size() - 2];
  const int64_t columns = out[0].columns();
  const int64_t depth = in[0].columns();
  std::vector<double> sums(columns);
  for (int64_t line = 0; line < out[0].rows(); ++line) {
    const auto matrix = [&](int n) { return broadcast_index(line / rows, batch_of(out[0]), batch_of(in[n])); };
    const float* a = in[0].as<float>() + (matrix(0) * rows + line % rows) * depth;
    const float* b = in[1].as<float>() + matrix(1) * depth * columns;
    std::ranges::fill(sums, 0);
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t column = 0; column < columns; ++column) sums[column] += double{a[k]} * b[k * columns + column];
    convert_elements(sums.data(), DType::f64, out[0].as<float>() + line * columns, DType::f32, columns);
  }
}

}  // namespace planish
