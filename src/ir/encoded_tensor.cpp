#include "ir/encoded_tensor.h"

#include <numeric>

#include "base/error.h"
#include "base/file.h"
#include "ir/code_packing.h"
#include "ir/overlap_code.h"
#include "ir/vptq_matrix.h"

namespace planish {
namespace {

std::vector<PartType> part_types(const std::vector<int64_t>& shape, const Encoding& encoding, DType plain_dtype) {
  element_count(shape);  // refuses sizes that would overflow below
  if (encoding.is_plain()) return {{plain_dtype, shape}};
  if (!encoding.is_packed()) return {{encoding.float_type(), shape}};
  if (encoding.is_vptq()) return VptqMatrix::part_types(shape, encoding.vptq);
  if (encoding.bits > 8) fail("packed codes have at most 8 bits, and not {}", encoding.bits);
  const TensorView whole(nullptr, DType::f32, shape);
  std::vector<PartType> types{{DType::u32, {whole.rows(), ceil_div(whole.columns(), kCodesPerPack) * encoding.bits}}};
  if (encoding.is_overlap())
    types[0] = {DType::u8, {whole.rows(), OverlapCode::bytes_in_row(encoding.density, whole.columns())}};
  for (const ScaleLevel& level : encoding.levels())
    types.push_back({level.dtype, {whole.rows(), level.count(whole.columns())}});
  return types;
}

void read_as_floats(const Tensor& tensor, int64_t first, int64_t count, float* out) {
  const std::byte* start = static_cast<const std::byte*>(tensor.data()) + first * size_of(tensor.dtype());
  convert_elements(start, tensor.dtype(), out, DType::f32, count);
}

// For each column of a row, the product of the levels whose parts come next.
std::vector<float> spread_levels(std::span<const ScaleLevel> levels, const Tensor* parts, int64_t row,
                                 std::vector<float> columns) {
  const int64_t width = std::ssize(columns);
  for (const ScaleLevel& level : levels) {
    std::vector<float> entries(level.count(width));
    read_as_floats(*parts++, row * std::ssize(entries), std::ssize(entries), entries.data());
    const int64_t span = level.group ? level.group : width;
    for (int64_t column = 0; const float entry : entries)
      for (const int64_t end = std::min(width, column + span); column < end; ++column) columns[column] *= entry;
  }
  return columns;
}

std::vector<int64_t> consecutive_rows(int64_t first, int64_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

std::byte* row_start(const Tensor& part, int64_t row) {
  return static_cast<std::byte*>(part.data()) + row * TensorView(part).columns() * size_of(part.dtype());
}

}  // namespace

EncodedTensor::EncodedTensor(const Tensor& tensor)
    : shape_(tensor.shape()), encoding_(Encoding::floats(tensor.dtype())), parts_{tensor} {}

EncodedTensor::EncodedTensor(std::vector<int64_t> shape, Encoding encoding, std::vector<Tensor> parts)
    : shape_(std::move(shape)), encoding_(std::move(encoding)), parts_(std::move(parts)) {
  const auto fits = [](const Tensor& part, const PartType& type) {
    return part.dtype() == type.dtype && part.shape() == type.shape;
  };
  if (parts_.empty() || !std::ranges::equal(parts_, part_types(shape_, encoding_, codes().dtype()), fits))
    fail("the stored data does not fit a tensor of shape {} in {}", shape_text(shape_), encoding_.text());
}

EncodedTensor EncodedTensor::blank(const std::vector<int64_t>& shape, const Encoding& encoding) {
  std::vector<Tensor> parts;
  for (const PartType& type : part_types(shape, encoding, DType::f32)) parts.emplace_back(type.dtype, type.shape);
  return {shape, encoding, std::move(parts)};
}

EncodedTensor EncodedTensor::without_data(const std::vector<int64_t>& shape, const Encoding& encoding) {
  std::vector<Tensor> parts;
  for (const PartType& type : part_types(shape, encoding, DType::f32))
    parts.emplace_back(type.dtype, type.shape, nullptr, nullptr);
  return {shape, encoding, std::move(parts)};
}

Constant EncodedTensor::deferred(const std::vector<int64_t>& shape, const Encoding& encoding, RowFiller fill,
                                 std::vector<Tensor> sources) {
  PLANISH_CHECK(encoding.is_packed());
  auto tensor = std::make_shared<EncodedTensor>(without_data(shape, encoding));
  tensor->fill_ = std::make_shared<const RowFiller>(std::move(fill));
  tensor->sources_ = std::move(sources);
  return tensor;
}

uint64_t EncodedTensor::stored_bytes(const std::vector<int64_t>& shape, const Encoding& encoding) {
  uint64_t total = 0;
  for (const PartType& type : part_types(shape, encoding, DType::f32))
    total += element_count(type.shape) * size_of(type.dtype);
  return total;
}

uint64_t EncodedTensor::bytes() const {
  uint64_t total = 0;
  for (const Tensor& part : parts_) total += part.bytes();
  return total;
}

Constant EncodedTensor::row_range(int64_t first, int64_t count) const {
  if (first < 0 || count < 0 || count > rows() - first)
    fail("a tensor of shape {} has no {} rows from row {} on", shape_text(shape_), count, first);
  if (const Constant cut = encoding_.is_vptq() ? VptqMatrix(*this).row_range(first, count) : nullptr) return cut;
  if (fill_ || encoding_.is_vptq()) return picked_rows(consecutive_rows(first, count));
  std::vector<Tensor> parts;
  parts.reserve(parts_.size());
  for (const Tensor& part : parts_)
    parts.emplace_back(part.dtype(), std::vector{count, TensorView(part).columns()},
                       part.data() ? row_start(part, first) : nullptr, std::make_shared<Tensor>(part));
  return std::make_shared<const EncodedTensor>(std::vector{count, columns()}, encoding_, std::move(parts));
}

Constant EncodedTensor::picked_rows(std::vector<int64_t> rows) const {
  for (const int64_t row : rows)
    if (row < 0 || row >= this->rows()) fail("a tensor of shape {} has no row {}", shape_text(shape_), row);
  const std::vector<int64_t> shape{std::ssize(rows), columns()};
  if (encoding_.is_vptq()) {
    const Tensor floats(DType::f32, shape);
    for (int64_t place = 0; const int64_t row : rows) decode_row(row, &floats.values<float>()[place++ * columns()]);
    return make_constant(floats);
  }
  if (!encoding_.is_packed()) {
    const Tensor copy =
        codes().data() ? Tensor(codes().dtype(), shape) : Tensor(codes().dtype(), shape, nullptr, nullptr);
    const auto picked = std::make_shared<const EncodedTensor>(shape, encoding_, std::vector{copy});
    if (copy.data()) copy_rows(rows, *picked);
    release();
    return picked;
  }
  const auto fill = [whole = *this, list = std::move(rows)](std::span<const int64_t> some, const EncodedTensor& blank) {
    std::vector<int64_t> in_whole;
    in_whole.reserve(some.size());
    for (const int64_t row : some) in_whole.push_back(list[row]);
    whole.copy_rows(in_whole, blank);
  };
  return deferred(shape, encoding_, fill, fill_ ? sources_ : parts_);
}

Constant EncodedTensor::reshaped(const std::vector<int64_t>& shape) const {
  if (element_count(shape) != size() || (encoding_.is_packed() && (shape.empty() || shape.back() != columns())) ||
      (encoding_.is_vptq() && shape != shape_))
    fail("cannot reshape {} in {} to {}", shape_text(shape_), encoding_.text(), shape_text(shape));
  auto result = std::make_shared<EncodedTensor>(*this);
  result->shape_ = shape;
  if (!encoding_.is_packed()) result->parts_ = {codes().reshaped(shape)};
  return result;
}

void EncodedTensor::copy_rows(std::span<const int64_t> rows, const EncodedTensor& blank) const {
  if (fill_) return (*fill_)(rows, blank);
  for (size_t index = 0; index < parts_.size(); ++index) {
    const Tensor& part = parts_[index];
    for (int64_t to = 0; const int64_t from : rows)
      std::copy(row_start(part, from), row_start(part, from + 1), row_start(blank.parts_[index], to++));
  }
}

EncodedTensor EncodedTensor::stored() const {
  if (!fill_) return *this;
  EncodedTensor result = blank(shape_, encoding_);
  copy_rows(consecutive_rows(0, rows()), result);
  return result;
}

void EncodedTensor::read_codes(int64_t row, uint8_t* codes) const {
  PLANISH_CHECK(!encoding_.is_vptq());
  if (encoding_.is_overlap()) {
    std::vector<float> sums(columns());
    OverlapCode::of(encoding_.density).decode(reinterpret_cast<const uint8_t*>(row_start(parts_[0], row)), 1, sums);
    std::ranges::transform(sums, codes, [lowest = encoding_.numbers()[0]](float sum) { return sum - lowest; });
    return;
  }
  unpack_codes(reinterpret_cast<const uint32_t*>(row_start(parts_[0], row)), encoding_.bits,
               {codes, static_cast<size_t>(columns())});
}

void EncodedTensor::write_codes(int64_t row, const uint8_t* codes) const {
  PLANISH_CHECK(!encoding_.is_overlap() && !encoding_.is_vptq());
  pack_codes({codes, static_cast<size_t>(columns())}, encoding_.bits,
             reinterpret_cast<uint32_t*>(row_start(parts_[0], row)));
}

void EncodedTensor::decode_row(int64_t row, float* out) const {
  const int64_t width = columns();
  if (!encoding_.is_packed()) return read_as_floats(codes(), row * width, width, out);
  if (encoding_.is_vptq()) return VptqMatrix(*this).decode_row(row, out);
  if (fill_) {
    const EncodedTensor one = blank({1, width}, encoding_);
    copy_rows({&row, 1}, one);
    return one.decode_row(0, out);
  }

  std::vector<uint8_t> stored_codes(width);
  read_codes(row, stored_codes.data());
  const std::span<const float> table = encoding_.numbers();
  std::vector<float> numbers(width);
  std::ranges::transform(stored_codes, numbers.begin(), [&](uint8_t code) { return table[code]; });
  const auto combine = [&](std::span<const ScaleLevel> levels, const Tensor* parts, auto operation) {
    if (levels.empty()) return;
    std::ranges::transform(numbers, spread_levels(levels, parts, row, std::vector<float>(width, 1)), numbers.begin(),
                           operation);
  };
  const Tensor* zero_points = parts_.data() + 1 + encoding_.scales.size();
  combine(encoding_.zero_points, zero_points, std::minus{});
  numbers = spread_levels(encoding_.scales, parts_.data() + 1, row, std::move(numbers));
  combine(encoding_.offsets, zero_points + encoding_.zero_points.size(), std::plus{});
  std::ranges::copy(numbers, out);
}

Tensor EncodedTensor::decoded() const {
  if (!encoding_.is_packed()) return converted(codes(), dtype());
  const EncodedTensor whole = stored();
  Tensor result(DType::f32, shape_);
  for (int64_t row = 0; row < rows(); ++row) whole.decode_row(row, result.values<float>().data() + row * columns());
  return result;
}

void EncodedTensor::release() const {
  for (const Tensor& part : fill_ ? sources_ : parts_) release_mapped(part.data(), part.bytes());
}

}  // namespace planish
