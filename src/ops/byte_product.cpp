#include "ops/byte_product.h"

#include "ops/checks.h"

namespace planish {

int64_t SparseRow::pack(std::span<const int8_t> row, int8_t* values, uint8_t* places) {
  for (int64_t first = 0; first < std::ssize(row); first += 4) {
    int64_t value = first / 2;
    for (int64_t column = first; column < std::min(first + 4, std::ssize(row)); ++column) {
      if (row[column] == 0) continue;
      if (value == first / 2 + 2) return first;
      values[value] = row[column];
      places[bit_of(value) / 8] |= (column - first) << bit_of(value) % 8;
      ++value;
    }
  }
  return -1;
}

TensorType ByteProduct::infer(OperandTypes in) const {
  require(in[0]->dtype == DType::i8 && in[0]->rank() == 3 && in[1]->rank() == 3, "it takes stacks of i8 matrices");
  const Shape& x = in[0]->shape;
  const int64_t depth = x[2].known().value_or(0);
  const Dim outputs = in[1]->shape[1];
  require(depth > 0 && depth <= kDeepest, "the depth must be fixed, and from 1 to 131,071");
  require(*in[1] == TensorType{DType::i8, {x[0], outputs, in[2] ? SparseRow::values_in(depth) : depth}},
          "the weights do not fit x");
  require(!in[2] || *in[2] == TensorType{DType::u8, {x[0], outputs, SparseRow::place_bytes(depth)}},
          "the places do not fit the weights");
  return {DType::i32, {x[0], x[1], outputs}};
}

void ByteProduct::evaluate(Views in, Views out) const {
  const int64_t depth = in[0].columns();
  const int64_t outputs = out[0].columns();
  for (int64_t at = 0; at < out[0].size(); ++at) {
    const int64_t row = at / outputs;
    const int64_t output = row / in[0].shape[1] * outputs + at % outputs;
    int32_t sum = 0;
    for (int64_t value = 0; value < in[1].columns(); ++value) {
      const int64_t column =
          in[2].data ? SparseRow::column_of(value, in[2].as<uint8_t>() + output * in[2].columns()) : value;
      if (column < depth)
        sum += in[0].as<int8_t>()[row * depth + column] * in[1].as<int8_t>()[output * in[1].columns() + value];
    }
    out[0].as<int32_t>()[at] = sum;
  }
}

}  // namespace planish
