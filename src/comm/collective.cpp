#include "comm/collective.h"

#include "base/error.h"

namespace planish {

TensorType Collective::infer(OperandTypes in) const {
  TensorType result{in[0]->dtype, in[0]->shape};
  if (!columns.empty()) {
    PLANISH_CHECK(result.shape.back() == columns[group->rank() + 1] - columns[group->rank()]);
    result.shape.back() = columns.back();
  } else if (kind == comm::Exchange::Kind::all_gather) {
    result.shape.insert(result.shape.begin(), group->size());
  } else if (kind == comm::Exchange::Kind::reduce_scatter) {
    result.shape[0] = result.shape.at(0).known().value() / group->size();
  }
  return result;
}

comm::Exchange Collective::exchange(const TensorView& from, void* to, std::vector<int64_t>& starts) const {
  starts.clear();
  for (const int64_t column : columns) starts.push_back(column * from.rows());
  return {kind, reduction, root, from.dtype, from.data, to, from.size(), starts};
}

void Collective::evaluate(Views in, Views out) const {
  thread_local std::vector<int64_t> starts;
  thread_local Arena by_rank;
  const int64_t rows = in[0].rows();
  if (columns.empty() || rows == 1) return group->run(exchange(in[0], out[0].data, starts), agreed_shape(in, out));

  const std::byte* next = by_rank.reserve(out[0].bytes());
  group->run(exchange(in[0], by_rank.reserve(0), starts), agreed_shape(in, out));
  const size_t width = size_of(out[0].dtype);
  for (int rank = 0; rank < group->size(); ++rank) {
    const size_t bytes = (columns[rank + 1] - columns[rank]) * width;
    for (int64_t row = 0; row < rows; ++row, next += bytes)
      std::copy_n(next, bytes, out[0].as<std::byte>() + (row * columns.back() + columns[rank]) * width);
  }
}

}  // namespace planish
