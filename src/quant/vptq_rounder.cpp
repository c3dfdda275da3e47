#include "quant/vptq_rounder.h"

#include <bit>
#include <cmath>
#include <numeric>

namespace planish {
namespace {

// Rounds the numbers to the tensor's type, and stores them.
void keep_in(const Tensor& stored, std::vector<float>& numbers) {
  convert_elements(numbers.data(), DType::f32, stored.data(), stored.dtype(), stored.size());
  convert_elements(stored.data(), stored.dtype(), numbers.data(), DType::f32, stored.size());
}

}  // namespace

std::vector<Encoding> vptq_encodings(const std::vector<int64_t>& shape) {
  // Length, bits and residual bits. Large codebooks pay only in large matrices, which the menu sees from their bytes.
  constexpr int kForms[][3] = {{4, 6, 0},   {4, 8, 0}, {4, 10, 0}, {4, 8, 4},  {4, 12, 0},
                               {4, 8, 6},   {4, 8, 8}, {8, 12, 0}, {8, 12, 4}, {8, 12, 8},
                               {8, 12, 12}, {2, 6, 0}, {2, 8, 0},  {2, 10, 0}, {2, 8, 4}};
  constexpr int kColumnsForOutlier = 128;
  constexpr int kMostOutlierBits = 12;
  const auto outliers = static_cast<int>(shape[1] <= VptqMatrix::kMostPermuted ? shape[1] / kColumnsForOutlier : 0);
  std::vector<Encoding> all;
  for (const auto& [length, bits, residual_bits] : kForms) {
    VptqForm form{.length = length, .bits = bits, .residual_bits = residual_bits, .normalizes = true};
    // With a centroid for every two to four vectors of the outliers, the costliest columns have their own.
    const int outlier_length = form.field_bits() > 2 * length ? 2 : 4;
    const int outlier_bits =
        std::min<int>(std::bit_width<uint64_t>(outliers * shape[0] / outlier_length / 2) - 1, kMostOutlierBits);
    if (outliers > 0 && outlier_bits * length >= form.field_bits() * outlier_length) {
      std::tie(form.outliers, form.outlier_length, form.outlier_bits) =
          std::tuple{outliers, outlier_length, outlier_bits};
      form.permutes = true;
    }
    all.push_back(Encoding::of_vptq(form));
  }
  return all;
}

// A sample large enough to measure it on would take minutes. Longer vectors come closer to the bound of 4^-bits.
double vptq_error(const VptqForm& form) {
  const auto stage = [&](int bits) {
    const double step = std::exp2(-static_cast<double>(bits) / form.length);
    return step * step * (1 + 1.7 / std::sqrt(form.length) * (1 - step));
  };
  return stage(form.bits) * stage(form.residual_bits);
}

VptqRounder::VptqRounder(const std::vector<int64_t>& shape, const Encoding& encoding, const EncodedTensor& examples,
                         const Feedback& feedback, ThreadPool& threads)
    : result_(std::make_shared<EncodedTensor>(EncodedTensor::blank(shape, encoding))),
      matrix_(*result_),
      costs_(feedback.order.size()) {
  constexpr int64_t kVectorsForCentroid = 64;
  constexpr int64_t kKeptTargets = 1 << 24;
  kept_stride_ = ceil_div(result_->size(), kKeptTargets) * cpu::kPanelWidth;
  const int64_t last_kept = (shape[0] - 1) / kept_stride_;
  const int64_t kept_rows =
      last_kept * cpu::kPanelWidth + std::min(cpu::kPanelWidth, shape[0] - last_kept * kept_stride_);
  if (feedback.gains.size()) targets_ = Tensor(DType::f32, {kept_rows, shape[1]});

  const VptqForm& form = matrix_.form;
  for (size_t step = 0; step < costs_.size(); ++step) costs_[feedback.order[step]] = feedback.costs[step];
  normalize(examples);
  place_columns();

  Vectors vectors = sampled(examples, form.length, form.outliers, shape[1],
                            kVectorsForCentroid << std::max(form.bits, form.residual_bits));
  centroids_.emplace(matrix_.part(VptqMatrix::kCentroids), form.length, vectors.numbers, vectors.weights, threads);
  if (form.residual_bits) {
    threads.for_each(std::ssize(vectors.weights),
                     [&](int64_t at, int) { centroids_->subtract_nearest(&vectors.numbers[at * form.length]); });
    residuals_.emplace(matrix_.part(VptqMatrix::kResiduals), form.length, vectors.numbers, vectors.weights, threads);
  }
  if (form.outliers == 0) return;
  vectors = sampled(examples, form.outlier_length, 0, form.outliers, kVectorsForCentroid << form.outlier_bits);
  outliers_.emplace(matrix_.part(VptqMatrix::kOutlierCentroids), form.outlier_length, vectors.numbers, vectors.weights,
                    threads);
}

void VptqRounder::normalize(const EncodedTensor& weight) {
  constexpr double kSmallestScale = 0x1p-20;
  constexpr double kLargestHalf = 65504;
  std::vector<float> row(weight.columns());
  std::vector<double> sums(row.size());
  std::vector<double> squares(row.size());
  for (int64_t index = 0; index < weight.rows(); ++index) {
    weight.decode_row(index, row.data());
    for (size_t column = 0; column < row.size(); ++column) {
      sums[column] += row[column];
      squares[column] += double{row[column]} * row[column];
    }
  }
  for (size_t column = 0; column < row.size(); ++column) {
    const auto count = static_cast<double>(weight.rows());
    const double mean = sums[column] / count;
    const double deviation = std::sqrt(std::max(squares[column] / count - mean * mean, 0.0));
    offsets_.push_back(static_cast<float>(std::clamp(mean, -kLargestHalf, kLargestHalf)));
    scales_.push_back(static_cast<float>(std::clamp(deviation, kSmallestScale, kLargestHalf)));
    costs_[column] *= scales_[column] * scales_[column];
  }
  keep_in(matrix_.part(VptqMatrix::kOffsets), offsets_);
  keep_in(matrix_.part(VptqMatrix::kScales), scales_);
}

void VptqRounder::place_columns() {
  std::vector<int64_t> order(result_->columns());
  std::iota(order.begin(), order.end(), 0);
  if (matrix_.form.permutes) {
    std::ranges::stable_sort(order, std::greater{}, [&](int64_t column) { return costs_[column]; });
    std::ranges::sort(std::span(order).subspan(matrix_.form.outliers));  // so that a product reads x in its order
    std::ranges::copy(order, matrix_.part(VptqMatrix::kOrder).values<uint16_t>().begin());
  }
  places_.resize(order.size());
  for (int64_t place = 0; const int64_t column : order) places_[column] = place++;
}

VptqRounder::Vectors VptqRounder::sampled(const EncodedTensor& weight, int length, int64_t first, int64_t end,
                                          int64_t most) const {
  Vectors vectors;
  const int64_t vector_rows = ceil_div(weight.rows(), length);
  const int64_t stride = std::max<int64_t>(vector_rows * (end - first) / most, 1);
  std::vector<float> row(weight.columns());
  for (int64_t vector_row = 0; vector_row < vector_rows; vector_row += stride) {
    const size_t start = vectors.numbers.size();
    vectors.numbers.resize(start + (end - first) * length);
    for (int64_t element = 0; element < std::min<int64_t>(length, weight.rows() - vector_row * length); ++element) {
      weight.decode_row(vector_row * length + element, row.data());
      for (int64_t place = first; place < end; ++place) {
        const int64_t column = matrix_.column_at(place);
        vectors.numbers[start + (place - first) * length + element] =
            (row[column] - offsets_[column]) / scales_[column];
      }
    }
    for (int64_t place = first; place < end; ++place) vectors.weights.push_back(costs_[matrix_.column_at(place)]);
  }
  return vectors;
}

void VptqRounder::code_column(int64_t first_row, int64_t place, Lanes& numbers) const {
  const VptqForm& form = matrix_.form;
  const int length = place < form.outliers ? form.outlier_length : form.length;
  for (int64_t lane = 0; lane < std::min(cpu::kPanelWidth, result_->rows() - first_row); lane += length) {
    const int64_t vector_row = (first_row + lane) / length;
    if (place < form.outliers) {
      matrix_.part(VptqMatrix::kOutlierIndices).values<uint16_t>()[vector_row * form.outliers + place] =
          outliers_->subtract_nearest(&numbers[lane]);
      continue;
    }
    uint32_t field = centroids_->subtract_nearest(&numbers[lane]);
    if (residuals_) field |= residuals_->subtract_nearest(&numbers[lane]) << form.bits;
    put_vptq_field(matrix_.stream(0, vector_row), place - form.outliers, form.field_bits(), field);
  }
}

void VptqRounder::round_group(const GroupProblem& problem, Lanes* rounded) {
  const int64_t rows = std::min(cpu::kPanelWidth, result_->rows() - problem.first_row);
  std::array<Lanes, cpu::kGroup> targets;
  std::copy_n(problem.targets, cpu::kGroup, targets.begin());
  for (int64_t step = 0; step < cpu::kGroup; ++step) {
    const int64_t column = problem.columns[step];
    rounded[step] = {};
    if (column >= result_->columns()) continue;
    const int64_t kept_row = problem.first_row / kept_stride_ * cpu::kPanelWidth;
    for (int64_t lane = 0; problem.gains && problem.first_row % kept_stride_ == 0 && lane < rows; ++lane)
      targets_.values<float>()[(kept_row + lane) * result_->columns() + column] = targets[step][lane];
    Lanes numbers{};
    for (int64_t lane = 0; lane < rows; ++lane)
      numbers[lane] = (targets[step][lane] - offsets_[column]) / scales_[column];
    code_column(problem.first_row, places_[column], numbers);
    for (int64_t lane = 0; lane < rows; ++lane)
      rounded[step][lane] = targets[step][lane] - numbers[lane] * scales_[column];
    Lanes errors;
    std::ranges::transform(problem.weights[step], rounded[step], errors.begin(), std::minus{});
    for (int64_t later = step + 1; problem.gains && later < cpu::kGroup; ++later) {
      const float gain = problem.gains[later * problem.gain_stride + step];
      for (int64_t lane = 0; lane < cpu::kPanelWidth; ++lane) targets[later][lane] += gain * errors[lane];
    }
  }
}

}  // namespace planish
