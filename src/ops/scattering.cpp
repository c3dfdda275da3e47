#include "ops/scattering.h"

#include "ops/checks.h"
#include "ops/functions.h"
#include "ops/gradient.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace planish {
namespace {

// Each gives the flat position in `data` of every element that `indices` picks.
Index element_places(const TensorView& data, const TensorView& indices, int64_t axis) {
  axis = checked_axis(axis, std::ssize(data.shape));
  const Index strides = strides_of(data.shape);
  Index places;
  for_each_index(indices.shape, [&](const Index& index, int64_t flat) {
    const int64_t picked = Gather::resolve(indices.as<int64_t>()[flat], data.shape[axis]);
    places.push_back(offset_of(index, strides) + (picked - index[axis]) * strides[axis]);
  });
  return places;
}

Index slice_places(const TensorView& data, const TensorView& indices, int64_t batch_axes) {
  const Index strides = strides_of(data.shape);
  const int64_t depth = indices.columns();
  const int64_t slice_size = element_count(data.shape.subspan(batch_axes + depth));
  Index places;
  for_each_index(indices.shape.first(indices.shape.size() - 1), [&](const Index& index, int64_t flat) {
    int64_t first = 0;
    for (int64_t axis = 0; axis < batch_axes + depth; ++axis)
      first += strides[axis] *
               (axis < batch_axes
                    ? index[axis]
                    : Gather::resolve(indices.as<int64_t>()[flat * depth + axis - batch_axes], data.shape[axis]));
    for (int64_t i = 0; i < slice_size; ++i) places.push_back(first + i);
  });
  return places;
}

void gather_from(const Index& places, const TensorView& data, const TensorView& out) {
  for (size_t i = 0; i < places.size(); ++i) copy_elements(data, places[i], out, i, 1);
}

TensorType infer_scatter(OperandTypes in, const TensorType& picked, const std::string& function) {
  const char* need = "the updates must be like the elements that the indices pick";
  require(agree_but_for_lengths(*in[2], picked), need);
  for (int64_t axis = 0; axis < picked.rank(); ++axis) same_length(in[2]->shape[axis], picked.shape[axis], need);
  if (!function.empty()) scalar_function(function).check(picked.dtype);
  return {in[0]->dtype, in[0]->shape};
}

void scatter_to(const Index& places, Views in, const TensorView& out, const std::string& function) {
  if (function.empty()) {
    copy_elements(in[0], 0, out, 0, out.size());
    for (size_t i = 0; i < places.size(); ++i) copy_elements(in[2], i, out, places[i], 1);
    return;
  }
  with_numbers(out.dtype, [&, &join = scalar_function(function)]<class Number>(Number) {
    std::vector<Number> data = load<Number>(in[0]);
    const std::vector<Number> updates = load<Number>(in[2]);
    for (size_t i = 0; i < places.size(); ++i) data[places[i]] = join(data[places[i]], updates[i]);
    store(data, out);
  });
}

}  // namespace

TensorType GatherElements::infer(OperandTypes in) const {
  require(in[1]->dtype == DType::i64 && in[1]->rank() == in[0]->rank(),
          "the indices must be i64, with the data's rank");
  const int64_t along = checked_axis(axis, in[0]->rank());
  for (int64_t other = 0; other < in[0]->rank(); ++other)
    require(other == along || (in[0]->shape[other] - in[1]->shape[other]).known().value_or(0) >= 0,
            "the indices reach past the data");
  return {in[0]->dtype, in[1]->shape};
}

void GatherElements::evaluate(Views in, Views out) const {
  gather_from(element_places(in[0], in[1], axis), in[0], out[0]);
}

void GatherElements::gradient(Backward& pass) const { pass.give_to_picked(); }

TensorType GatherND::infer(OperandTypes in) const {
  const Shape& indices = in[1]->shape;
  require(in[1]->dtype == DType::i64 && !indices.empty() && indices.back().known(),
          "planish needs i64 indices whose last axis has a fixed length");
  const int64_t depth = *indices.back().known();
  require(batch_axes >= 0 && batch_axes < in[1]->rank() && depth <= in[0]->rank() - batch_axes,
          "the indices have too many coordinates");
  for (int64_t axis = 0; axis < batch_axes; ++axis)
    same_length(indices[axis], in[0]->shape[axis], "the batches differ");
  TensorType result{in[0]->dtype, {indices.begin(), indices.end() - 1}};
  result.shape.insert(result.shape.end(), in[0]->shape.begin() + batch_axes + depth, in[0]->shape.end());
  return result;
}

void GatherND::evaluate(Views in, Views out) const {
  gather_from(slice_places(in[0], in[1], batch_axes), in[0], out[0]);
}

void GatherND::gradient(Backward& pass) const { pass.give_to_picked(); }

TensorType ScatterElements::infer(OperandTypes in) const {
  return infer_scatter(in, GatherElements{axis}.infer(in), function);
}

void ScatterElements::evaluate(Views in, Views out) const {
  scatter_to(element_places(in[0], in[1], axis), in, out[0], function);
}

TensorType ScatterND::infer(OperandTypes in) const { return infer_scatter(in, GatherND{}.infer(in), function); }

void ScatterND::evaluate(Views in, Views out) const { scatter_to(slice_places(in[0], in[1], 0), in, out[0], function); }

TensorType WriteRows::infer(OperandTypes in) const {
  require(in[0]->rank() == 2, "the target must be a matrix");
  const Dim count = in[2] ? product(in[2]->shape) : in[0]->shape[0];
  require(*in[1] == TensorType{in[0]->dtype, {count, in[0]->shape[1]}} && (!in[2] || in[2]->dtype == DType::i64),
          "the source must have a row like the target's for each i64 place");
  return {in[0]->dtype, in[0]->shape};
}

void WriteRows::evaluate(Views in, Views out) const {
  if (!in[2].data && in[1].data == out[0].data) return;
  const int64_t width = in[1].columns();
  for (int64_t row = 0; row < in[1].rows(); ++row)
    if (const int64_t place = in[2].data ? in[2].as<int64_t>()[row] : row; place >= 0)
      copy_elements(in[1], row * width, out[0], place * width, width);
}

}  // namespace planish
