#include "ops/selection.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/gradient.h"
#include "ops/indexing.h"
#include "ops/numbers.h"
#include "ops/scattering.h"

namespace planish {
namespace {

bool ranks_above(double a, double b) { return a > b || (std::isnan(a) && !std::isnan(b)); }
bool ranks_above(Wide a, Wide b) { return a > b; }

// In f32, since a threshold is often met exactly.
float overlap_of(const float* a, const float* b) {
  float shared = 1;
  std::array<float, 2> areas{1, 1};
  for (const int axis : {0, 1}) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    shared *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
    areas[0] *= a_high - a_low;
    areas[1] *= b_high - b_low;
  }
  return shared > 0 ? shared / (areas[0] + areas[1] - shared) : 0;
}

Index surviving_boxes(OperandTypes in) {
  const Index sizes = fixed_shape(in[1]->shape).value();
  const int64_t count = sizes[2];
  const double most = known_numbers(*in[2])[0];
  const double max_overlap = known_numbers(*in[3])[0];
  const double min_score = known_numbers(*in[4])[0];
  Index triples;
  for (int64_t line = 0; count > 0 && line < sizes[0] * sizes[1]; ++line) {
    check_interrupt();
    const float* boxes = static_cast<const float*>(in[0]->elements) + line / sizes[1] * count * 4;
    const float* scores = static_cast<const float*>(in[1]->elements) + line * count;
    Index candidates;
    for (int64_t box = 0; box < count; ++box)
      if (scores[box] > min_score) candidates.push_back(box);
    std::ranges::stable_sort(candidates, std::greater{}, [&](int64_t box) { return scores[box]; });
    Index kept;
    for (const int64_t box : candidates) {
      const auto hides = [&](int64_t other) { return overlap_of(boxes + 4 * box, boxes + 4 * other) > max_overlap; };
      if (static_cast<double>(kept.size()) >= most) break;
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      triples.insert(triples.end(), {line / sizes[1], line % sizes[1], box});
    }
  }
  return triples;
}

}  // namespace

Types TopK::infer(OperandTypes in) const {
  Shape shape = in[0]->shape;
  Dim& length = shape[checked_axis(axis, in[0]->rank())];
  const Dim count = only_element(*in[1]).value_or(Dim::unknown());
  require(count.known().value_or(0) >= 0 && (length - count).known().value_or(0) >= 0, "k is out of range");
  length = count;
  return {{in[0]->dtype, shape}, {DType::i64, shape}};
}

void TopK::evaluate(Views in, Views out) const {
  const AxisSplit from(in[0].shape, axis);
  const AxisSplit to(out[0].shape, axis);
  with_numbers(in[0].dtype, [&]<class Number>(Number) {
    const std::vector<Number> x = load<Number>(in[0]);
    Index order(from.length);
    for (int64_t line = 0; line < from.lines(); ++line) {
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + to.length, order.end(), [&](int64_t i, int64_t j) {
        const Number a = x[from.in_line(line, largest ? i : j)];
        const Number b = x[from.in_line(line, largest ? j : i)];
        return ranks_above(a, b) || (!ranks_above(b, a) && i < j);
      });
      for (int64_t i = 0; i < to.length; ++i) {
        copy_elements(in[0], from.in_line(line, order[i]), out[0], to.in_line(line, i), 1);
        out[1].as<int64_t>()[to.in_line(line, i)] = order[i];
      }
    }
  });
}

void TopK::gradient(Backward& pass) const {
  pass.give(0, filled_like(pass.in(0), 0).apply(ScatterElements{axis}, pass.out(1), pass.seed()));
}

TensorType NonZero::infer(OperandTypes in) const {
  if (!in[0]->elements) return {DType::i64, {in[0]->rank(), Dim::unknown()}};
  const std::vector<double> numbers = known_numbers(*in[0]);
  return {DType::i64, {in[0]->rank(), std::ssize(numbers) - std::ranges::count(numbers, 0.0)}};
}

void NonZero::evaluate(Views in, Views out) const {
  const std::vector<double> x = load<double>(in[0]);
  int64_t found = 0;
  for_each_index(in[0].shape, [&](const Index& index, int64_t flat) {
    if (x[flat] == 0) return;
    for (size_t axis = 0; axis < index.size(); ++axis)
      out[0].as<int64_t>()[axis * out[0].columns() + found] = index[axis];
    ++found;
  });
}

TensorType NonMaxSuppression::infer(OperandTypes in) const {
  const char* need = "it takes f32 boxes [batch, n, 4] and scores [batch, classes, n]";
  for (const TensorType* operand : in.first(2)) require(operand->dtype == DType::f32 && operand->rank() == 3, need);
  same_length(in[0]->shape[0], in[1]->shape[0], need);
  same_length(in[0]->shape[1], in[1]->shape[2], need);
  same_length(in[0]->shape[2], 4, need);
  for (const TensorType* limit : in.subspan(2)) same_length(product(limit->shape), 1, "each limit must be one number");
  if (!std::ranges::all_of(in, &TensorType::elements)) return {DType::i64, {Dim::unknown(), 3}};
  return {DType::i64, {std::ssize(surviving_boxes(in)) / 3, 3}};
}

void NonMaxSuppression::evaluate(Views in, Views out) const {
  std::array<TensorType, kTraits.required> types;
  std::array<const TensorType*, kTraits.required> operands{};
  for (size_t index = 0; index < types.size(); ++index) operands[index] = &(types[index] = type_of(in[index]));
  std::ranges::copy(surviving_boxes(operands), out[0].as<int64_t>());
}

}  // namespace planish
