#include "quant/block_rounder.h"

#include <cmath>

#include "base/error.h"
#include "ir/code_packing.h"
#include "quant/lane_vector.h"

namespace planish {
namespace {

using cpu::kGroup;
using cpu::kPanelWidth;
using StepLanes = std::array<LaneVector, kGroup>;
using StepMatrix = std::array<std::array<float, kGroup>, kGroup>;

constexpr int64_t kSuperBlock = 256;
constexpr float kSmallestHalf = 0x1p-24F;
constexpr float kHighestHalf = 65504;

// A group's loss as (centres - rounded)' U D U' (centres - rounded), which holds in any order of its columns.
struct CentredGroup {
  std::array<int64_t, kGroup> steps;  ///< The GroupProblem's step at each of these.
  StepLanes centres;
  std::array<float, kGroup> costs;
  /// U, above its diagonal.
  StepMatrix gains;
  bool has_gains;

  /// `shifts` are what earlier errors add to the targets. A centre is the value that would leave no further loss.
  PLANISH_INLINE void shift_centres(int first, StepLanes& shifts) {
    for (int step = first; step < kGroup; ++step) {
      LaneVector shift = shifts[step];
      for (int earlier = first; has_gains && earlier < step; ++earlier)
        shift += -gains[earlier][step] * shifts[earlier];
      shifts[step] = shift;
      centres[step] += shift;
    }
  }
};

// Puts the group's first 16 columns before the others, so that their scales can be chosen one after the other.
PLANISH_INLINE void separate_halves(const int64_t* columns, CentredGroup& group) {
  const CentredGroup before = group;
  for (int place = 0, half = 0; half < 2; ++half)
    for (int step = 0; step < kGroup; ++step)
      if (columns[step] % kGroup / (kGroup / 2) == half) group.steps[place++] = step;
  for (int place = 0; place < kGroup; ++place) {
    group.centres[place] = before.centres[group.steps[place]];
    group.costs[place] = before.costs[group.steps[place]];
  }
  if (!group.has_gains) return;

  // Gram-Schmidt on the rows of U, from the last, under the costs. Unlike Cholesky's, its pivots cannot be negative.
  std::array<std::array<Lanes, 2>, kGroup> turned;
  for (int place = 0; place < kGroup; ++place)
    for (int step = 0, own = static_cast<int>(group.steps[place]); step < kGroup; ++step)
      turned[step][place / kPanelWidth][place % kPanelWidth] = step == own ? 1 : before.gains[own][step];
  for (int place = kGroup - 1; place >= 0; --place) {
    const int own_half = place / kPanelWidth;
    const int own_lane = place % kPanelWidth;
    std::array<float, kGroup> entries;
    for (int step = 0; step < kGroup; ++step) entries[step] = turned[step][own_half][own_lane];
    for (int half = own_half; half >= 0; --half) {
      LaneVector products = 0;
      for (int step = 0; step < kGroup; ++step)
        products += before.costs[step] * entries[step] * LaneVector(turned[step][half]);
      if (half == own_half) group.costs[place] = std::max(products.lanes()[own_lane], 1e-30F);
      const LaneVector gains = products / group.costs[place];
      for (int step = 0; step < kGroup; ++step)
        turned[step][half] = (turned[step][half] - entries[step] * gains).lanes();
      for (int earlier = half * kPanelWidth; const float gain : gains.lanes()) group.gains[earlier++][place] = gain;
    }
  }
}

// For each lane, the entries of a level of scales and of one of offsets.
struct BlockGrid {
  LaneVector scales;
  LaneVector offsets;
};

// Chooses the grid of the steps that share one.
class GridSearch {
 public:
  /// `units` are the entries of the second levels, or ones.
  PLANISH_INLINE GridSearch(const GgmlType& type, const CentredGroup& group, int first, const BlockGrid& units)
      : type_(type),
        group_(group),
        first_(first),
        end_(first + static_cast<int>(type.encoding.scales[0].group)),
        units_(units),
        numbers_(type.encoding.numbers()),
        lows_(group.centres[first]),
        highs_(lows_) {
    for (int step = first; step < end_; ++step) {
      lows_ = lesser(lows_, group.centres[step]);
      highs_ = greater(highs_, group.centres[step]);
    }
  }

  /// Leaves the numbers of its codes in `codes`.
  PLANISH_INLINE BlockGrid best_grid(StepLanes& codes) {
    if (type_.encoding.offsets.empty())
      try_scales(codes);
    else
      try_scales_and_offsets(codes);
    losses_of(best_, codes);
    return best_;
  }

 private:
  // From clipping the largest weight to leaving room that the feedback may need. A negative scale mirrors the grid,
  // which reaches further below zero than above.
  PLANISH_INLINE void try_scales(StepLanes& codes) {
    constexpr int kTrials = 24;
    const float step = 1 - numbers_[1] / numbers_[0];
    for (const float sign : {1.0F, -1.0F}) {
      const LaneVector below = (sign > 0 ? lows_ : 0 - highs_) / numbers_.front();
      const LaneVector above = (sign > 0 ? highs_ : 0 - lows_) / numbers_.back();
      const LaneVector spanning = greater(below, above) / units_.scales;
      const int most = sign > 0 ? type_.most_scale : -type_.least_scale;
      const Trials scales =
          trials_around(spanning * (1.04F - 0.3F * step), spanning * (0.1F + 2.0F * step), kTrials, 1, most);
      for (int trial = 0; trial < kTrials; ++trial) try_grid({sign * scales[trial], 0}, codes);
    }
  }

  // Each scale's grid starts out in the middle of the weights, and moves by a part of its step.
  PLANISH_INLINE void try_scales_and_offsets(StepLanes& codes) {
    constexpr int kScaleTrials = 8;
    constexpr int kOffsetTrials = 6;
    const float top = numbers_.back();
    const LaneVector lows = type_.most_scale ? lesser(lows_, 0) : lows_;
    const LaneVector spanning = (highs_ - lows) / top / units_.scales;
    const Trials scales = trials_around(spanning * (1.02F - 0.3F / top), spanning * (0.1F + 1.5F / top), kScaleTrials,
                                        1, type_.most_scale);
    for (int scale_trial = 0; scale_trial < kScaleTrials; ++scale_trial) {
      const LaneVector scale = scales[scale_trial];
      const LaneVector step = scale * units_.scales / units_.offsets;
      const LaneVector centred = ((highs_ + lows) / units_.offsets - top * step) / 2;
      const Trials offsets = trials_around(centred, 1.2F * magnitude(step), kOffsetTrials, 0, type_.most_scale);
      for (int trial = 0; trial < kOffsetTrials; ++trial) try_grid({scale, offsets[trial]}, codes);
    }
  }

  // Evenly spaced entries that a level can hold.
  struct Trials {
    LaneVector first;
    LaneVector stride;
    float least;
    float most;
    bool are_whole;

    PLANISH_INLINE LaneVector operator[](int trial) const {
      const LaneVector wanted = first + stride * static_cast<float>(trial);
      return are_whole ? nearest_whole(wanted, least, most) : nearest_half(within(wanted, least, most));
    }
  };

  // `least` and `most` bound whole entries. No trial is spent twice on one of those, or beyond them.
  PLANISH_INLINE Trials trials_around(const LaneVector& middle, const LaneVector& width, int count, int least,
                                      int most) const {
    const auto gaps = static_cast<float>(count - 1);
    if (!type_.most_scale)
      return {middle - width / 2, width / gaps, least ? kSmallestHalf : -kHighestHalf, kHighestHalf, false};
    const LaneVector stride = greater(width / gaps, 1);
    const LaneVector first = lesser(middle - stride * (gaps / 2), static_cast<float>(most) - stride * gaps);
    return {greater(first, static_cast<float>(least)), stride, static_cast<float>(least), static_cast<float>(most),
            true};
  }

  PLANISH_INLINE void try_grid(const BlockGrid& grid, StepLanes& codes) {
    const LaneVector losses = losses_of(grid, codes);
    best_ = {if_less(losses, least_losses_, grid.scales, best_.scales),
             if_less(losses, least_losses_, grid.offsets, best_.offsets)};
    least_losses_ = lesser(losses, least_losses_);
  }

  PLANISH_INLINE LaneVector losses_of(const BlockGrid& grid, StepLanes& codes) const {
    const LaneVector sizes = grid.scales * units_.scales;
    const LaneVector inverses = 1 / sizes;
    const LaneVector offsets = grid.offsets * units_.offsets;
    LaneVector losses = 0;
    StepLanes errors;
    for (int step = first_; step < end_; ++step) {
      const LaneVector centres = group_.centres[step] - offsets;
      LaneVector targets = centres;
      for (int earlier = group_.has_gains ? first_ : step; earlier < step; ++earlier)
        targets += group_.gains[earlier][step] * errors[earlier];
      codes[step] = nearest_number(targets * inverses);
      const LaneVector rounded = codes[step] * sizes;
      losses += group_.costs[step] * (targets - rounded) * (targets - rounded);
      errors[step] = centres - rounded;
    }
    return losses;
  }

  PLANISH_INLINE LaneVector nearest_number(const LaneVector& wanted) const {
    if (type_.encoding.codes != Encoding::Codes::iq4) return nearest_whole(wanted, numbers_.front(), numbers_.back());
    return nearest_in_table<0, 16>(wanted + wanted);
  }

  // By halves, so that few choices wait for each other.
  template <int kFirst, int kCount>
  PLANISH_INLINE LaneVector nearest_in_table(const LaneVector& twice_wanted) const {
    constexpr int kMiddle = kFirst + kCount / 2;
    if constexpr (kCount == 1)
      return numbers_[kFirst];
    else
      return if_less(twice_wanted, numbers_[kMiddle - 1] + numbers_[kMiddle],
                     nearest_in_table<kFirst, kCount / 2>(twice_wanted),
                     nearest_in_table<kMiddle, kCount / 2>(twice_wanted));
  }

  const GgmlType& type_;
  const CentredGroup& group_;
  int first_;
  int end_;
  BlockGrid units_;
  std::span<const float> numbers_;
  LaneVector lows_;
  LaneVector highs_;
  BlockGrid best_{1, 0};
  LaneVector least_losses_ = INFINITY;
};

struct RoundedGroup {
  /// The numbers of the codes, by column.
  std::array<Lanes, kGroup> numbers;
  /// For each part that has its own.
  std::array<Lanes, 2> scales;
  std::array<Lanes, 2> offsets;
};

PLANISH_ALSO_FOR_AVX2 void round_on_best_grids(const GgmlType& type, const GroupProblem& problem,
                                               const BlockGrid& units, RoundedGroup& result, Lanes* rounded) {
  CentredGroup group{.has_gains = problem.gains != nullptr};
  StepLanes shifts;
  for (int step = 0; step < kGroup; ++step) {
    group.steps[step] = step;
    group.costs[step] = problem.costs[step];
    for (int earlier = 0; group.has_gains && earlier < step; ++earlier)
      group.gains[earlier][step] = problem.gains[step * problem.gain_stride + earlier];
    group.centres[step] = problem.weights[step];
    shifts[step] = problem.targets[step] - group.centres[step];
  }
  group.shift_centres(0, shifts);
  const auto size = static_cast<int>(type.encoding.scales[0].group);
  if (size < kGroup) separate_halves(problem.columns, group);

  StepLanes codes;
  for (int first = 0; first < kGroup; first += size) {
    const BlockGrid grid = GridSearch(type, group, first, units).best_grid(codes);
    result.scales[first / size] = grid.scales.lanes();
    result.offsets[first / size] = grid.offsets.lanes();
    shifts.fill(0);
    for (int step = first; step < first + size; ++step) {
      const LaneVector values = codes[step] * grid.scales * units.scales + grid.offsets * units.offsets;
      rounded[group.steps[step]] = values.lanes();
      result.numbers[problem.columns[group.steps[step]] % kGroup] = codes[step].lanes();
      for (int later = first + size; later < kGroup; ++later)
        shifts[later] += group.gains[step][later] * (group.centres[step] - values);
    }
    group.shift_centres(first + size, shifts);
  }
}

// Rounds up, since the f16 of a tiny scale is coarse.
Half half_above(float size) {
  Half half(std::clamp(size, kSmallestHalf, kHighestHalf));
  if (static_cast<float>(half) < std::min(size, kHighestHalf)) ++half.bits;
  return half;
}

void store_entry(const Tensor& level, int64_t index, float entry) {
  if (level.dtype() == DType::f16)
    level.values<Half>()[index] = Half(entry);
  else
    static_cast<uint8_t*>(level.data())[index] = static_cast<uint8_t>(static_cast<int>(entry));
}

const GgmlType& block_type_of(const std::vector<int64_t>& shape, const Encoding& encoding) {
  const GgmlType* type = find_ggml_type(encoding);
  PLANISH_CHECK(type && encoding.is_packed() && shape.back() % type->block_size == 0);
  return *type;
}

}  // namespace

BlockRounder::BlockRounder(const std::vector<int64_t>& shape, const Encoding& encoding)
    : type_(block_type_of(shape, encoding)),
      result_(std::make_shared<EncodedTensor>(EncodedTensor::blank(shape, encoding))) {}

void BlockRounder::start_row(int64_t row, std::span<const float> weights) {
  if (type_.block_size != kSuperBlock) return;
  const Encoding& encoding = type_.encoding;
  const std::span<const float> numbers = encoding.numbers();
  const int64_t size = encoding.scales[0].group;
  const auto most = static_cast<float>(type_.most_scale);
  for (int64_t start = 0; start < std::ssize(weights); start += kSuperBlock) {
    float widest = 0;
    float deepest = 0;
    for (int64_t first = start; first < start + kSuperBlock; first += size) {
      const auto [low, high] = std::ranges::minmax(weights.subspan(first, size));
      deepest = std::max(deepest, -low);
      widest = std::max(widest, encoding.offsets.empty() ? std::max(high, -low) / -numbers.front()
                                                         : (high - std::min(low, 0.0F)) / numbers.back());
    }
    const int64_t index = (row * std::ssize(weights) + start) / kSuperBlock;
    result_->scales(1).values<Half>()[index] = half_above(1.1F * widest / most);
    // The feedback may take even a block without negative weights a step below zero.
    if (!encoding.offsets.empty())
      result_->scales(3).values<Half>()[index] =
          Half(-static_cast<float>(half_above(1.1F * std::max(deepest, widest) / most)));
  }
}

void BlockRounder::round_group(const GroupProblem& problem, Lanes* rounded) {
  const Encoding& encoding = type_.encoding;
  const bool has_offsets = !encoding.offsets.empty();
  const int64_t rows = std::min(kPanelWidth, result_->rows() - problem.first_row);
  const auto start_of = [&](int64_t lane) {
    return (problem.first_row + lane) * result_->columns() + problem.columns[0] / kGroup * kGroup;
  };
  Lanes scale_units = LaneVector(1).lanes();
  Lanes offset_units = scale_units;
  for (int64_t lane = 0; lane < rows && type_.block_size == kSuperBlock; ++lane) {
    const int64_t index = start_of(lane) / kSuperBlock;
    scale_units[lane] = static_cast<float>(result_->scales(1).values<Half>()[index]);
    if (has_offsets) offset_units[lane] = static_cast<float>(result_->scales(3).values<Half>()[index]);
  }
  RoundedGroup group;
  round_on_best_grids(type_, problem, {scale_units, offset_units}, group, rounded);

  const std::span<const float> numbers = encoding.numbers();
  const int64_t size = encoding.scales[0].group;
  for (int64_t lane = 0; lane < rows; ++lane) {
    const int64_t start = start_of(lane);
    for (int64_t part = 0; part < kGroup / size; ++part) {
      store_entry(result_->scales(0), start / size + part, group.scales[part][lane]);
      if (has_offsets)
        store_entry(result_->scales(encoding.scales.size()), start / size + part, group.offsets[part][lane]);
    }
    std::array<uint8_t, kGroup> codes;
    for (int column = 0; column < kGroup; ++column) {
      const float number = group.numbers[column][lane];
      codes[column] = encoding.codes == Encoding::Codes::iq4
                          ? std::ranges::count_if(numbers.first<16>(), [=](float each) { return each < number; })
                          : static_cast<int>(number - numbers.front());
    }
    pack_codes(codes, encoding.bits, &result_->codes().values<uint32_t>()[start / kGroup * encoding.bits]);
  }
}

}  // namespace planish
