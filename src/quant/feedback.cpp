#include "quant/feedback.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/isa.h"
#include "base/error.h"
#include "quant/statistics.h"

namespace planish {
namespace {

using cpu::kGroup;
using cpu::kPanelWidth;

std::vector<int64_t> activation_order(const std::vector<float>& powers) {
  std::vector<int64_t> columns(powers.size());
  std::iota(columns.begin(), columns.end(), 0);
  std::vector<float> group_powers(powers.size() / kGroup);
  for (const int64_t column : columns) group_powers[column / kGroup] += powers[column];
  std::ranges::stable_sort(columns, std::greater{}, [&](int64_t column) {
    return std::tuple(group_powers[column / kGroup], -(column / kGroup), powers[column]);
  });
  return columns;
}

// Finishes 16 columns of one row of the factor, given the factor's 16 x 16 block on the diagonal.
void solve_row(float* row, const float* known_part, const float* block, int64_t stride, int64_t count) {
  for (int64_t column = 0; column < count; ++column) {
    float rest = row[column] - known_part[column];
    for (int64_t k = 0; k < column; ++k) rest -= row[k] * block[column * stride + k];
    const bool is_diagonal = row == block + column * stride;
    row[column] = is_diagonal ? std::sqrt(rest) : rest / block[column * stride + column];
  }
}

// Replaces the lower triangle by its Cholesky factor, a panel of columns at a time. `size` is a multiple of 16.
bool factorize(float* matrix, int64_t size, ThreadPool& threads) {
  constexpr int64_t kRowsPerTask = 48;
  const cpu::Isa& isa = cpu::chosen_isa();
  std::vector<float> panel(size * kPanelWidth);
  for (int64_t first = 0; first < size; first += kPanelWidth) {
    check_interrupt();
    isa.pack_float_panel({reinterpret_cast<std::byte*>(matrix + first * size), DType::f32, kPanelWidth, size, first},
                         {panel.data(), kPanelWidth});
    const float* block = matrix + first * size + first;
    const auto finish_rows = [&](int64_t start, int64_t count) {
      std::array<float, kRowsPerTask * kPanelWidth> known;
      isa.multiply_panel({matrix + start * size, size, panel.data(), count, first, {known.data(), kPanelWidth}});
      for (int64_t row = start; row < start + count; ++row)
        solve_row(matrix + row * size + first, &known[(row - start) * kPanelWidth], block, size,
                  std::min(kPanelWidth, row - first + 1));
    };
    finish_rows(first, kPanelWidth);
    for (int64_t index = 0; index < kPanelWidth; ++index)
      if (!std::isnormal(block[index * (size + 1)])) return false;
    const int64_t below = first + kPanelWidth;
    threads.for_each(ceil_div(size - below, kRowsPerTask), [&](int64_t task, int) {
      finish_rows(below + task * kRowsPerTask, std::min(kRowsPerTask, size - below - task * kRowsPerTask));
    });
  }
  return true;
}

}  // namespace

Feedback Feedback::none(int64_t width, std::span<const float> powers) {
  Feedback feedback;
  feedback.unit = typical(powers);
  for (int64_t column = 0; column < round_up(width, kGroup); ++column) {
    feedback.order.push_back(column);
    feedback.costs.push_back(column < std::ssize(powers) ? powers[column] / feedback.unit : 1);
  }
  return feedback;
}

std::optional<Feedback> Feedback::from_hessian(const Tensor& hessian, ThreadPool& threads, Order order) {
  const int64_t width = hessian.shape()[0];
  const int64_t size = round_up(width, kGroup);
  std::vector<float> powers = diagonal_of(hessian);
  const float usual = typical(powers);
  powers.resize(size);
  Feedback feedback{activation_order(powers), std::vector<float>(size), Tensor(DType::f32, {size, size}), usual};
  if (order == Order::as_stored) std::ranges::sort(feedback.order);

  // Reversing both axes turns the lower factor that Cholesky gives into the upper one that the sweep needs.
  float* matrix = feedback.gains.values<float>().data();
  const float* entries = hessian.values<float>().data();
  threads.for_each(size, [&](int64_t row, int) {
    const int64_t i = feedback.order[size - 1 - row];
    for (int64_t column = 0; column <= row; ++column) {
      const int64_t j = feedback.order[size - 1 - column];
      matrix[row * size + column] =
          i < width && j < width ? entries[i * width + j] / usual : static_cast<float>(i == j);
    }
  });
  if (!factorize(matrix, size, threads)) return std::nullopt;
  std::reverse(matrix, matrix + size * size);
  transpose_square(matrix, size, threads);
  threads.for_each(size, [&](int64_t step, int) {
    float* row = matrix + step * size;
    feedback.costs[step] = row[step] * row[step];
    for (int64_t k = 0; k < step; ++k) row[k] /= row[step];
  });
  return feedback;
}

// Each substitution leaves its solution negated, so that the products only ever add.
void Feedback::solve(std::span<Lanes> vectors) const {
  const cpu::Isa& isa = cpu::chosen_isa();
  const int64_t size = std::ssize(order);
  const float* matrix = gains.values<float>().data();
  const auto add = [&](int64_t to, float factor, int64_t from) {
    const Lanes addend = vectors[from];
    for (int64_t lane = 0; lane < kPanelWidth; ++lane) vectors[to][lane] += factor * addend[lane];
  };
  const auto scale = [&](int64_t step, float factor) {
    for (float& value : vectors[step]) value *= factor;
  };
  for (int64_t first = size - kGroup; first >= 0; first -= kGroup) {
    for (int64_t step = first + kGroup - 1; step >= first; --step) {
      scale(step, -1);
      for (int64_t earlier = first; earlier < step; ++earlier) add(earlier, matrix[step * size + earlier], step);
    }
    isa.multiply_panel(
        {matrix + first * size, 1, &vectors[first], first, kGroup, {vectors[0].data(), kPanelWidth}, true, size});
  }
  for (int64_t step = 0; step < size; ++step) scale(step, 1 / (costs[step] * unit));
  for (int64_t first = 0; first < size; first += kGroup) {
    isa.multiply_panel(
        {matrix + first * size, size, vectors.data(), kGroup, first, {vectors[first].data(), kPanelWidth}, true});
    for (int64_t step = first; step < first + kGroup; ++step) {
      for (int64_t earlier = first; earlier < step; ++earlier) add(step, matrix[step * size + earlier], earlier);
      scale(step, -1);
    }
  }
}

}  // namespace planish
