#include "backends/cpu/vptq_weight.h"

#include <bit>
#include <cstring>
#include <numeric>

namespace planish::cpu {
namespace {

std::vector<float> by_column(const Tensor& stored, int64_t columns, float otherwise) {
  std::vector<float> numbers(columns, otherwise);
  convert_elements(stored.data(), stored.dtype(), numbers.data(), DType::f32, stored.size());
  return numbers;
}

// Calls `body` with the number as a constant.
template <int kMost, class Body>
void with_count(int64_t count, const Body& body) {
  if constexpr (kMost > 1)
    if (count < kMost) return with_count<kMost - 1>(count, body);
  body(std::integral_constant<int, kMost>{});
}

}  // namespace

VptqWeight::Codebook::Codebook(const Tensor& stored, int length) : fours(ceil_div(length, 4)) {
  if (stored.size() == 0) return;
  const Tensor floats = converted(stored, DType::f32);
  entries.resize(stored.size() / length * fours);
  for (int64_t index = 0; index < stored.size() / length; ++index)
    std::memcpy(&entries[index * fours], &floats.values<float>()[index * length], length * sizeof(float));
}

VptqWeight::VptqWeight(const EncodedTensor& weight)
    : weight_(weight),
      matrix_(weight_),
      group_size_(matrix_.group_size()),
      centroids_(matrix_.part(VptqMatrix::kCentroids), matrix_.form.length),
      residuals_(matrix_.part(VptqMatrix::kResiduals), matrix_.form.length),
      outliers_(matrix_.part(VptqMatrix::kOutlierCentroids), matrix_.form.outlier_length),
      scales_(by_column(matrix_.part(VptqMatrix::kScales), weight.columns(), 1)),
      offsets_(by_column(matrix_.part(VptqMatrix::kOffsets), weight.columns(), 0)),
      places_(weight.columns()) {
  for (int32_t place = 0; place < weight.columns(); ++place) places_[matrix_.column_at(place)] = place;
}

float VptqWeight::outlier(int64_t row, int64_t place) const {
  const int length = matrix_.form.outlier_length;
  return outliers_[matrix_.outlier_index(row / length, place)][row % length / 4][row % length % 4];
}

template <int kFours, class Body>
void VptqWeight::for_vectors(int64_t group, int64_t vector_row, int64_t first, int64_t count, const Body& body) const {
  const int bits = matrix_.form.bits;
  const int field_bits = matrix_.form.field_bits();
  const uint32_t* stream = matrix_.stream(group, vector_row);
  const Four* centroids = centroids_[group << bits];
  const Four* residuals = field_bits > bits ? residuals_[group << (field_bits - bits)] : nullptr;
  for (int64_t index = 0; index < count; ++index) {
    const uint32_t field = vptq_field(stream, first + index, field_bits);
    std::array<Four, kFours> vector;
    for (int four = 0; four < kFours; ++four) {
      vector[four] = centroids[(field & ((1U << bits) - 1)) * kFours + four];
      if (residuals) vector[four] += residuals[(field >> bits) * kFours + four];
    }
    body(index, vector);
  }
}

template <class Body>
void VptqWeight::for_groups(int64_t first, int64_t end, const Body& body) const {
  for (int64_t place = std::max<int64_t>(first, matrix_.form.outliers); place < end;) {
    const int64_t field = (place - matrix_.form.outliers) % group_size_;
    const int64_t count = std::min(group_size_ - field, end - place);
    body(place, (place - matrix_.form.outliers) / group_size_, field, count);
    place += count;
  }
}

template <int kFours>
void VptqWeight::add_products(const float* scaled, int64_t first_place, int64_t end_place, int64_t first, int64_t count,
                              float* y) const {
  const int length = matrix_.form.length;
  for (int64_t start = first / length * length; start < first + count; start += length) {
    std::array<Four, kFours> sums{};
    for_groups(first_place, end_place, [&](int64_t place, int64_t group, int64_t field, int64_t fields) {
      const float* x = scaled + (place - first_place);
      for_vectors<kFours>(group, start / length, field, fields, [&](int64_t index, const auto& vector) {
        for (int four = 0; four < kFours; ++four) sums[four] += vector[four] * x[index];
      });
    });
    const auto floats = std::bit_cast<std::array<float, 4 * kFours>>(sums);
    for (int64_t row = std::max(start, first); row < std::min(start + length, first + count); ++row)
      y[row - first] += floats[row - start];
  }
}

// The scales go to the inputs, and the offsets add the same to every output.
void VptqWeight::multiply(const float* x, int64_t first, int64_t count, float* y) const {
  constexpr int64_t kPlacesAtOnce = 2048;
  std::fill_n(y, count, std::transform_reduce(offsets_.begin(), offsets_.end(), x, 0.0F));
  std::array<float, kPlacesAtOnce> scaled;
  for (int64_t start = 0; start < weight_.columns(); start += kPlacesAtOnce) {
    const int64_t end = std::min(weight_.columns(), start + kPlacesAtOnce);
    for (int64_t place = start; place < end; ++place) {
      const int64_t column = matrix_.column_at(place);
      scaled[place - start] = x[column] * scales_[column];
      for (int64_t row = 0; place < matrix_.form.outliers && row < count; ++row)
        y[row] += scaled[place - start] * outlier(first + row, place);
    }
    with_count<kMostFours>(centroids_.fours,
                           [&](auto fours) { add_products<fours()>(scaled.data(), start, end, first, count, y); });
  }
}

template <int kFours>
void VptqWeight::expand_column(int64_t place, int64_t output, int64_t count, float* out) const {
  const int length = matrix_.form.length;
  const int64_t first_row = output / length;
  // Whole vectors are stored, and each overwrites the padding of the one before.
  std::array<float, kStripWidth + 2 * VptqForm::kLongestVector> numbers{};
  for_groups(place, place + 1, [&](int64_t, int64_t group, int64_t field, int64_t) {
    for (int64_t row = first_row; row * length < output + count; ++row)
      for_vectors<kFours>(group, row, field, 1, [&](int64_t, const auto& vector) {
        std::memcpy(&numbers[(row - first_row) * length], &vector, sizeof vector);
      });
  });
  std::copy_n(&numbers[output - first_row * length], kStripWidth, out);
  for (int64_t row = 0; place < matrix_.form.outliers && row < count; ++row) out[row] = outlier(output + row, place);
}

void VptqWeight::expand(int64_t output, int64_t first, int64_t end, float* strip) const {
  const int64_t count = std::min(kStripWidth, weight_.rows() - output);
  with_count<kMostFours>(centroids_.fours, [&](auto fours) {
    for (int64_t column = first; column < end; ++column, strip += kStripWidth) {
      expand_column<fours()>(places_[column], output, count, strip);
      for (const float scale = scales_[column], offset = offsets_[column];
           float& weight : std::span(strip, kStripWidth))
        weight = weight * scale + offset;
    }
  });
}

}  // namespace planish::cpu
