#include "ir/vptq_matrix.h"

#include <cstring>

#include "base/error.h"

namespace planish {
namespace {

template <class Number>
void decode_vptq_row(const VptqMatrix& matrix, int64_t row, std::span<float> out) {
  const VptqForm& form = matrix.form;
  const auto entry = [&](VptqMatrix::Part part, int64_t at) {
    return static_cast<float>(static_cast<const Number*>(matrix.part(part).data())[at]);
  };
  int64_t place = 0;
  for (; place < form.outliers; ++place)
    out[matrix.column_at(place)] =
        entry(VptqMatrix::kOutlierCentroids,
              matrix.outlier_index(row / form.outlier_length, place) * form.outlier_length + row % form.outlier_length);
  for (int64_t group = 0; group < form.groups; ++group) {
    const uint32_t* stream = matrix.stream(group, row / form.length);
    const auto element = [&](VptqMatrix::Part part, int bits, uint32_t index) {
      return entry(part, ((group << bits) + index) * form.length + row % form.length);
    };
    for (int64_t index = 0, size = matrix.group_size(); index < size; ++index) {
      const uint32_t field = vptq_field(stream, index, form.field_bits());
      float number = element(VptqMatrix::kCentroids, form.bits, field & ((1U << form.bits) - 1));
      if (form.residual_bits) number += element(VptqMatrix::kResiduals, form.residual_bits, field >> form.bits);
      out[matrix.column_at(place++)] = number;
    }
  }
  for (int64_t column = 0; form.normalizes && column < std::ssize(out); ++column) {
    out[column] *= entry(VptqMatrix::kScales, column);
    out[column] += entry(VptqMatrix::kOffsets, column);
  }
}

}  // namespace

std::vector<PartType> VptqMatrix::part_types(const std::vector<int64_t>& shape, const VptqForm& form) {
  if (shape.size() != 2 || shape[0] < 1 || shape[1] <= form.outliers || (shape[1] - form.outliers) % form.groups ||
      (form.permutes && shape[1] > kMostPermuted))
    fail("{} does not fit a tensor of shape {}", form.text(), shape_text(shape));
  const int64_t columns = shape[1];
  const int64_t words = ceil_div((columns - form.outliers) / form.groups * form.field_bits(), 32);
  const auto part = [](bool is_there, DType dtype, const std::vector<int64_t>& sizes) {
    return PartType{dtype, is_there ? sizes : std::vector<int64_t>{0}};
  };
  return {part(true, DType::i32, {form.groups, ceil_div(shape[0], form.length), words}),
          part(true, form.dtype, {form.groups, form.length << form.bits}),
          part(form.residual_bits, form.dtype, {form.groups, form.length << form.residual_bits}),
          part(form.outliers, DType::i16, {1, ceil_div(shape[0], std::max(form.outlier_length, 1)), form.outliers}),
          part(form.outliers, form.dtype, {1, form.outlier_length << form.outlier_bits}),
          part(form.permutes, DType::i16, {columns}),
          part(form.normalizes, form.dtype, {columns}),
          part(form.normalizes, form.dtype, {columns})};
}

uint32_t* VptqMatrix::stream(int64_t group, int64_t vector_row) const {
  const Tensor& indices = part(kIndices);
  return static_cast<uint32_t*>(indices.data()) + (group * indices.shape()[1] + vector_row) * indices.shape()[2];
}

uint32_t VptqMatrix::outlier_index(int64_t vector_row, int64_t place) const {
  return part(kOutlierIndices).values<uint16_t>()[vector_row * form.outliers + place] & ((1U << form.outlier_bits) - 1);
}

bool VptqMatrix::has_sound_order() const {
  std::vector<uint8_t> seen(tensor_.columns());
  return std::ranges::all_of(part(kOrder).values<uint16_t>(),
                             [&](uint16_t column) { return column < seen.size() && !seen[column]++; });
}

void VptqMatrix::decode_row(int64_t row, float* out) const {
  (form.dtype == DType::f16    ? decode_vptq_row<Half>
   : form.dtype == DType::bf16 ? decode_vptq_row<BFloat16>
                               : decode_vptq_row<float>)(*this, row, std::span(out, tensor_.columns()));
}

Constant VptqMatrix::row_range(int64_t first, int64_t count) const {
  if (count == 0 || first % form.length || (form.outliers && first % form.outlier_length)) return nullptr;
  const std::vector<int64_t> shape{count, tensor_.columns()};
  const std::vector<PartType> types = part_types(shape, form);
  std::vector<Tensor> parts = tensor_.parts();
  for (const auto& [which, length] : {std::pair{kIndices, form.length}, {kOutlierIndices, form.outlier_length}}) {
    if (length == 0) continue;
    const std::vector<int64_t>& whole = part(which).shape();
    parts[which] = Tensor(types[which].dtype, types[which].shape);
    const size_t row_bytes = whole[2] * size_of(types[which].dtype);
    const size_t kept_bytes = types[which].shape[1] * row_bytes;
    for (int64_t group = 0; group < whole[0]; ++group)
      std::memcpy(static_cast<std::byte*>(parts[which].data()) + group * kept_bytes,
                  static_cast<const std::byte*>(part(which).data()) + (group * whole[1] + first / length) * row_bytes,
                  kept_bytes);
  }
  return std::make_shared<const EncodedTensor>(shape, tensor_.encoding(), std::move(parts));
}

}  // namespace planish
