#include "ops/movement.h"

#include <cstring>

#include "ops/checks.h"
#include "ops/indexing.h"

namespace planish {
namespace {

void copy_elements(const TensorView& from, int64_t from_index, const TensorView& to, int64_t to_index, int64_t count) {
  const size_t width = size_of(to.dtype);
  std::memcpy(to.as<std::byte>() + to_index * width, from.as<std::byte>() + from_index * width, count * width);
}

}  // namespace

TensorType Reshape::infer(OperandTypes in) const {
  require(product(shape) == product(in[0]->shape), "the new shape must have as many elements as the old");
  return {in[0]->dtype, shape};
}

void Reshape::evaluate(Views in, Views out) const { copy_elements(in[0], 0, out[0], 0, out[0].size()); }

TensorType Transpose::infer(OperandTypes in) const {
  TensorType result{in[0]->dtype};
  require(std::ssize(perm) == in[0]->rank(), "perm must list every axis once");
  for (const int64_t axis : perm) {
    require(axis >= 0 && axis < in[0]->rank() && std::ranges::count(perm, axis) == 1, "perm must list every axis once");
    result.shape.push_back(in[0]->shape[axis]);
  }
  return result;
}

void Transpose::evaluate(Views in, Views out) const {
  std::vector<int64_t> strides;
  strides.reserve(perm.size());
  for (const int64_t axis : perm) strides.push_back(AxisSplit(in[0].shape, axis).inner);
  for (int64_t index = 0, size = out[0].size(); index < size; ++index) {
    int64_t source = 0;
    for (int64_t axis = std::ssize(perm) - 1, rest = index; axis >= 0; rest /= out[0].shape[axis--])
      source += rest % out[0].shape[axis] * strides[axis];
    copy_elements(in[0], source, out[0], index, 1);
  }
}

TensorType Slice::infer(OperandTypes in) const {
  TensorType result{in[0]->dtype, in[0]->shape};
  Dim& length = result.shape[checked_axis(axis, result.rank())];
  require(start >= 0 && start <= end && length.known() >= end, "the range must lie inside an axis of fixed length");
  length = end - start;
  return result;
}

void Slice::evaluate(Views in, Views out) const {
  const AxisSplit from(in[0].shape, axis);
  const AxisSplit to(out[0].shape, axis);
  for (int64_t outer = 0; outer < to.outer; ++outer)
    copy_elements(in[0], from.at(outer, start), out[0], to.at(outer, 0), to.length * to.inner);
}

TensorType Concat::infer(OperandTypes in) const {
  TensorType result{in[0]->dtype, in[0]->shape};
  const int64_t joined = checked_axis(axis, result.rank());
  for (const TensorType* part : in.subspan(1)) {
    require(part && part->dtype == result.dtype && part->rank() == result.rank(),
            "operands must agree in dtype and rank");
    for (int64_t other = 0; other < result.rank(); ++other)
      require(other == joined || part->shape[other] == result.shape[other], "only the joined axis may differ");
    result.shape[joined] = result.shape[joined] + part->shape[joined];
  }
  return result;
}

void Concat::evaluate(Views in, Views out) const {
  const AxisSplit to(out[0].shape, axis);
  int64_t start = 0;
  for (const TensorView& part : in) {
    const AxisSplit from(part.shape, axis);
    for (int64_t outer = 0; outer < to.outer; ++outer)
      copy_elements(part, from.at(outer, 0), out[0], to.at(outer, start), from.length * from.inner);
    start += from.length;
  }
}

TensorType Gather::infer(OperandTypes in) const {
  require(in[1]->dtype == DType::i64, "the indices must be i64");
  TensorType result{in[0]->dtype, in[0]->shape};
  const auto place = result.shape.erase(result.shape.begin() + checked_axis(axis, result.rank()));
  result.shape.insert(place, in[1]->shape.begin(), in[1]->shape.end());
  return result;
}

int64_t Gather::resolve(int64_t index, int64_t length) {
  if (index < -length || index >= length) fail("index {} is out of range for a table of {} rows", index, length);
  return index < 0 ? index + length : index;
}

void Gather::evaluate(Views in, Views out) const {
  const AxisSplit from(in[0].shape, axis);
  const int64_t count = in[1].size();
  for (int64_t outer = 0; outer < from.outer; ++outer)
    for (int64_t i = 0; i < count; ++i)
      copy_elements(in[0], from.at(outer, resolve(in[1].as<int64_t>()[i], from.length)), out[0],
                    (outer * count + i) * from.inner, from.inner);
}

}  // namespace planish
