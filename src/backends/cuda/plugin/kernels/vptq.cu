// VPTQ's packed indices: their expansion, and their product with few rows.

#include "backends/cuda/plugin/kernels/numbers.h"
#include "ir/vptq_fields.h"

namespace planish::cuda {
namespace {

/// One stored column of a row of vectors.
class StoredVector {
 public:
  PLANISH_DEVICE StoredVector(const VptqParts& matrix, int64_t vector_row, int place)
      : column(matrix.form.permutes ? matrix.order[place] : place), matrix_(matrix), place_(place) {
    const VptqForm& form = matrix.form;
    if (form.normalizes) {
      scale_ = load_float(matrix.scales, form.dtype, column);
      offset_ = load_float(matrix.offsets, form.dtype, column);
    }
    if (place < form.outliers) return;
    const int size = (matrix.width - form.outliers) / form.groups;
    const int64_t group = (place - form.outliers) / size;
    const int field_bits = form.bits + form.residual_bits;
    const int64_t stream = group * parts_of(matrix.rows, form.length) + vector_row;
    const uint32_t field = vptq_field(matrix.indices + stream * parts_of(int64_t{size} * field_bits, 32),
                                      (place - form.outliers) % size, field_bits);
    centroid_ = ((group << form.bits) + (field & ((1U << form.bits) - 1))) * form.length;
    residual_ = ((group << form.residual_bits) + (field >> form.bits)) * form.length;
  }

  /// `row` is that `element` of the vector.
  PLANISH_DEVICE float weight(int64_t row, int element) const {
    const VptqForm& form = matrix_.form;
    float number = 0;
    if (place_ < form.outliers) {
      const int within = static_cast<int>(take_coordinate(row, form.outlier_length));
      const int index = matrix_.outlier_indices[row * form.outliers + place_] & ((1 << form.outlier_bits) - 1);
      number = load_float(matrix_.outlier_centroids, form.dtype, index * form.outlier_length + within);
    } else {
      number = load_float(matrix_.centroids, form.dtype, centroid_ + element);
      if (form.residual_bits) number += load_float(matrix_.residuals, form.dtype, residual_ + element);
    }
    return number * scale_ + offset_;
  }

  int column;

 private:
  const VptqParts& matrix_;
  int place_;
  float scale_ = 1;
  float offset_ = 0;
  int64_t centroid_ = 0;
  int64_t residual_ = 0;
};

PLANISH_KERNEL(kThreads) expand_vptq(VptqExpandJob job, Fault* fault) {
  for_each_element(job.count * job.matrix.width, [&](int64_t line) {
    const auto place = static_cast<int>(take_coordinate(line, job.matrix.width));
    const int64_t wanted = job.listed ? resolved(job.listed[line], job.matrix.rows, fault) : job.first + line;
    const int64_t row = Larger{}(wanted, int64_t{0});
    int64_t vector_row = row;
    const auto element = static_cast<int>(take_coordinate(vector_row, job.matrix.form.length));
    const StoredVector vector(job.matrix, vector_row, place);
    store_number(job.out, job.to, line * job.stride + vector.column, vector.weight(row, element));
  });
}

// A block takes one row of vectors, and one row of x.
PLANISH_KERNEL(kThreads) multiply_vptq(VptqProductJob job) {
  const int64_t first = int64_t{blockIdx.x} * job.matrix.form.length;
  const auto count = static_cast<int>(Smaller{}(int64_t{job.matrix.form.length}, job.matrix.rows - first));
  std::array<float, VptqForm::kLongestVector> sums{};
  for (int place = thread_index(); place < job.matrix.width; place += kThreads) {
    const StoredVector vector(job.matrix, blockIdx.x, place);
    const float x = load_float(job.x, job.dtype, blockIdx.y * job.x_stride + vector.column);
    PLANISH_UNROLL
    for (int element = 0; element < VptqForm::kLongestVector; ++element)
      if (element < count) sums[element] = fmaf(vector.weight(first + element, element), x, sums[element]);
  }
  PLANISH_UNROLL
  for (int element = 0; element < VptqForm::kLongestVector; ++element) {
    if (element >= count) break;
    const float sum = join_block(sums[element], Sum{});
    if (thread_index() == 0) job.sums[blockIdx.y * job.stride + first + element] = sum;
  }
}

}  // namespace

void enqueue(const Launcher& launcher, const VptqExpandJob& job) {
  start_on_elements(launcher, expand_vptq, job.count * job.matrix.width, job, launcher.fault);
}

void enqueue(const Launcher& launcher, const VptqProductJob& job) {
  start(launcher, multiply_vptq, dim3(parts_of(job.matrix.rows, job.matrix.form.length), job.rows), kThreads, job);
}

}  // namespace planish::cuda
