#include "ops/reduction.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/functions.h"
#include "ops/gradient.h"
#include "ops/indexing.h"

namespace planish {
namespace {

const ScalarFunction& joining_function(const std::string& name) {
  require(name == "Add" || name == "Mul" || name == "Max" || name == "Min" || name == "LogAddExp",
          "that function cannot join many elements");
  return scalar_function(name);
}

// What joining no elements gives.
template <class Number>
Number neutral_element(std::string_view function, DType dtype) {
  if (function == "Add" || function == "Mul") return function == "Mul";
  const double extreme = function == "Min" ? INFINITY : -INFINITY;
  if constexpr (std::is_same_v<Number, double>) return extreme;
  if (dtype == DType::boolean) return extreme > 0;
  const Tensor saturated(dtype, {});
  convert_elements(&extreme, DType::f64, saturated.data(), dtype, 1);
  return load<Number>(TensorView(saturated))[0];
}

}  // namespace

TensorType Reduce::infer(OperandTypes in) const {
  joining_function(function == "Mean" ? "Add" : function).check(in[0]->dtype);
  const auto axes = listed_axes(*in[1], in[0]->rank());
  if (!axes) return {in[0]->dtype, unknown_shape(in[0]->rank() - (keeps_axes ? 0 : *in[1]->integer_count()))};
  TensorType result{in[0]->dtype};
  for (int64_t axis = 0; axis < in[0]->rank(); ++axis) {
    const bool is_reduced = std::ranges::count(*axes, axis) > 0;
    if (!is_reduced || keeps_axes) result.shape.push_back(is_reduced ? 1 : in[0]->shape[axis]);
  }
  const auto is_known = [](const std::optional<Dim>& size) { return size.has_value(); };
  const Integers& sizes = in[0]->integers;
  // A product of sizes, as exporters make for a Reshape.
  if (function == "Mul" && in[0]->dtype == DType::i64 && axes->size() == 1 && !fixed_integers(sizes) &&
      std::ranges::all_of(sizes, is_known)) {
    result.integers = {1};
    for (const std::optional<Dim>& size : sizes) result.integers[0] = *result.integers[0] * *size;
  }
  return result;
}

void Reduce::evaluate(Views in, Views out) const {
  Index kept(in[0].shape.begin(), in[0].shape.end());
  for (const int64_t axis : load<int64_t>(in[1])) kept[checked_axis(axis, std::ssize(kept))] = 1;
  const Index strides = broadcast_strides(kept, kept.size());
  const ScalarFunction& join = joining_function(function == "Mean" ? "Add" : function);
  with_numbers(out[0].dtype, [&]<class Number>(Number) {
    const std::vector<Number> x = load<Number>(in[0]);
    std::vector<Number> results(out[0].size(), neutral_element<Number>(join.name, out[0].dtype));
    for_each_index(in[0].shape, [&](const Index& index, int64_t flat) {
      Number& result = results[offset_of(index, strides)];
      result = join(result, x[flat]);
    });
    if (const auto count = static_cast<Number>(x.size()) / static_cast<Number>(results.size()); function == "Mean")
      for (const ScalarFunction& divide = scalar_function("Div"); Number & result : results)
        result = divide(result, count);
    store(results, out[0]);
  });
}

void Reduce::gradient(Backward& pass) const {
  const Term x = pass.in(0);
  const Term axes = pass.in(1);
  const auto with_axes = [&](Term result) { return keeps_axes ? result : result.view(Unsqueeze{}, axes); };
  const Term seed = with_axes(pass.seed());
  if (function == "Add") return pass.give(0, seed.expand(sizes_of(x)));
  if (function == "Mean") {
    const Term count = sizes_of(x).take(0, axes).apply(Reduce{"Mul", 0}, x.integers({0}));
    return pass.give(0, (seed / count.cast(DType::f32)).expand(sizes_of(x)));
  }
  if (function == "Mul") pass.refuse("for a product");
  if (function == "LogAddExp") return pass.give(0, seed * (x - with_axes(pass.out())).call("Exp"));
  const Term is_extreme = x.call("Equal", with_axes(pass.out())).choose(x.scalar(1), x.scalar(0));
  pass.give(0, is_extreme * (seed / is_extreme.apply(Reduce{}, axes)));
}

TensorType Accumulate::infer(OperandTypes in) const {
  joining_function(function).check(in[0]->dtype);
  if (const std::optional<Dim> axis = only_element(*in[1]); axis && axis->known())
    checked_axis(*axis->known(), in[0]->rank());
  return {in[0]->dtype, in[0]->shape};
}

void Accumulate::evaluate(Views in, Views out) const {
  const AxisSplit split(in[0].shape, *in[1].as<int64_t>());
  with_numbers(out[0].dtype, [&, &join = joining_function(function)]<class Number>(Number) {
    std::vector<Number> x = load<Number>(in[0]);
    const auto neutral = neutral_element<Number>(function, out[0].dtype);
    for (int64_t line = 0; line < split.lines(); ++line) {
      Number total = neutral;
      for (int64_t i = 0; i < split.length; ++i) {
        Number& element = x[split.in_line(line, reverse ? split.length - 1 - i : i)];
        const Number before = std::exchange(total, join(total, element));
        element = exclusive ? before : total;
      }
    }
    store(x, out[0]);
  });
}

void Accumulate::gradient(Backward& pass) const {
  if (function != "Add") pass.refuse("but for sums");
  pass.give(0, pass.seed().apply(Accumulate{function, exclusive, !reverse}, pass.in(1)));
}

TensorType Histogram::infer(OperandTypes in) const {
  require(bins > 0 && bins <= kMaxBins, "the number of bins is out of range");
  for (const TensorType* operand : in) require(operand->dtype == DType::f32, "the operands must be f32");
  require(product(in[1]->shape) == 1 && product(in[2]->shape) == 1, "each end must be one number");
  return {DType::i64, {bins}};
}

void Histogram::evaluate(Views in, Views out) const {
  const float low = *in[1].as<float>();
  const float density = static_cast<float>(bins) / (*in[2].as<float>() - low);
  std::fill_n(out[0].as<int64_t>(), bins, 0);
  for (const float x : std::span(in[0].as<float>(), in[0].size()))
    if (!std::isnan(x))
      ++out[0].as<int64_t>()[static_cast<int64_t>(std::fmin(std::fmax((x - low) * density, 0), bins - 1))];
}

TensorType Softmax::infer(OperandTypes in) const {
  require(is_float(in[0]->dtype), "the operand must hold floats");
  checked_axis(axis, in[0]->rank());
  return {in[0]->dtype, in[0]->shape};
}

void Softmax::evaluate(Views in, Views out) const {
  const AxisSplit split(in[0].shape, axis);
  std::vector<double> x = load<double>(in[0]);
  for (int64_t line = 0; line < split.lines(); ++line) {
    const auto at = [&](int64_t i) -> double& { return x[split.in_line(line, i)]; };
    double peak = -HUGE_VAL;
    double sum = 0;
    for (int64_t i = 0; i < split.length; ++i) peak = std::max(peak, at(i));
    for (int64_t i = 0; i < split.length; ++i) sum += at(i) = std::exp(at(i) - peak);
    for (int64_t i = 0; i < split.length; ++i) at(i) /= sum;
  }
  store(x, out[0]);
}

void Softmax::gradient(Backward& pass) const {
  const Term weighted = pass.seed() * pass.out();
  pass.give(0, weighted - pass.out() * weighted.reduce("Add", {axis}));
}

TensorType MatMul::infer(OperandTypes in) const {
  const Shape& a = in[0]->shape;
  const Shape& b = in[1]->shape;
  require(in[0]->dtype == in[1]->dtype && a.size() >= 2 && b.size() >= 2, "it takes matrices of one dtype");
  same_length(a.back(), b[b.size() - 2], "the inner lengths must agree");
  Shape shape = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.insert(shape.end(), {a[a.size() - 2], b.back()});
  return {in[0]->dtype, shape};
}

void MatMul::evaluate(Views in, Views out) const {
  const auto batch_of = [](const TensorView& view) { return view.shape.first(view.shape.size() - 2); };
  const int64_t rows = out[0].shape[out[0].shape.size() - 2];
  const int64_t columns = out[0].columns();
  const int64_t depth = in[0].columns();
  with_numbers(out[0].dtype, [&]<class Number>(Number) {
    const std::vector<Number> left = load<Number>(in[0]);
    const std::vector<Number> right = load<Number>(in[1]);
    std::vector<Number> sums(out[0].size());
    for (int64_t line = 0; line < out[0].rows(); ++line) {
      check_interrupt();
      const auto matrix = [&](int n) { return broadcast_index(line / rows, batch_of(out[0]), batch_of(in[n])); };
      const Number* a = left.data() + (matrix(0) * rows + line % rows) * depth;
      const Number* b = right.data() + matrix(1) * depth * columns;
      for (int64_t k = 0; k < depth; ++k)
        for (int64_t column = 0; column < columns; ++column)
          sums[line * columns + column] += times(a[k], b[k * columns + column]);
    }
    store(sums, out[0]);
  });
}

void MatMul::gradient(Backward& pass) const {
  const Term a = pass.in(0);
  const Term b = pass.in(1);
  const Term seed = pass.seed();
  if (pass.wants(0)) pass.give_summed(0, seed.apply(MatMul{}, b.move_axis(-1, -2)));
  if (!pass.wants(1)) return;
  // One product, rather than a matrix for each entry of the batch.
  if (b.rank() == 2) return pass.give(1, as_rows(a).move_axis(-1, -2).apply(MatMul{}, as_rows(seed)));
  pass.give_summed(1, a.move_axis(-1, -2).apply(MatMul{}, seed));
}

}  // namespace planish
