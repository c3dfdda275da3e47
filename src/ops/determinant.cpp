#include "ops/determinant.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/numbers.h"

namespace planish {
namespace {

// Gaussian elimination, in place, on the largest pivot of each column.
double determinant_of(double* matrix, int64_t side) {
  double product = 1;
  for (int64_t column = 0; column < side; ++column) {
    check_interrupt();
    double* const top = matrix + column * side;
    double* pivot = top;
    for (double* row = top; row < matrix + side * side; row += side)
      if (std::abs(row[column]) > std::abs(pivot[column]) || std::isnan(row[column])) pivot = row;
    if (pivot != top) std::swap_ranges(top, top + side, pivot);
    if (top[column] == 0) return 0;
    product *= pivot == top ? top[column] : -top[column];
    for (double* row = top + side; row < matrix + side * side; row += side)
      for (int64_t later = column + 1; later < side; ++later) row[later] -= row[column] / top[column] * top[later];
  }
  return product;
}

}  // namespace

TensorType Det::infer(OperandTypes in) const {
  const Shape& shape = in[0]->shape;
  require(is_float(in[0]->dtype) && shape.size() >= 2, "it takes matrices of floats");
  same_length(shape.back(), shape[shape.size() - 2], "the matrices must be square");
  return {in[0]->dtype, {shape.begin(), shape.end() - 2}};
}

void Det::evaluate(Views in, Views out) const {
  const int64_t side = in[0].columns();
  std::vector<double> matrices = load<double>(in[0]);
  std::vector<double> results(out[0].size());
  for (int64_t index = 0; double& result : results)
    result = determinant_of(matrices.data() + index++ * side * side, side);
  store(results, out[0]);
}

}  // namespace planish
