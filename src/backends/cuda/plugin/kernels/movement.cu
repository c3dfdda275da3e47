// Kernels that move elements, and read rows of encoded tables.

#include "backends/cuda/plugin/kernels/overlap.h"
#include "ir/code_packing.h"

namespace planish::cuda {
namespace {

template <class Word>
PLANISH_KERNEL(kThreads)
copy_spaced(CopyJob job) {
  for_each_element(job.from_and_to.size, [&](int64_t place) {
    const auto at = offsets_at(job.from_and_to, place);
    static_cast<Word*>(job.to)[at[1]] = static_cast<const Word*>(job.from)[at[0]];
  });
}

template <class Word>
PLANISH_KERNEL(kThreads)
gather(GatherJob job, Fault* fault) {
  for_each_element(job.from_and_indices.size, [&](int64_t place) {
    const auto at = offsets_at(job.from_and_indices, place);
    const int64_t index = resolved(job.indices[at[1]], job.length, fault);
    static_cast<Word*>(job.out)[place] = index < 0 ? 0 : static_cast<const Word*>(job.from)[at[0] + index * job.step];
  });
}

template <class Word>
PLANISH_KERNEL(kThreads)
place_rows(PlaceJob job) {
  for_each_element(job.rows * job.width, [&](int64_t at) {
    int64_t row = at;
    const int64_t column = take_coordinate(row, job.width);
    if (const int64_t place = job.places[row]; place >= 0)
      static_cast<Word*>(job.to)[place * job.width + column] = static_cast<const Word*>(job.from)[at];
  });
}

PLANISH_DEVICE int64_t folded_inside(PadJob::Mode mode, int64_t place, int64_t length) {
  if (mode == PadJob::Mode::edge || length == 1) return place < 0 ? 0 : length - 1;
  const int64_t period = mode == PadJob::Mode::wrap ? length : 2 * length - 2;
  const int64_t phase = (place % period + period) % period;
  return phase < length ? phase : period - phase;
}

template <class Word>
PLANISH_KERNEL(kThreads)
pad(PadJob job) {
  for_each_element(job.source.size, [&](int64_t place) {
    int64_t rest = place;
    int64_t source = 0;
    bool is_filled = false;
    PLANISH_UNROLL
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (axis >= job.source.rank) break;
      int64_t inner = take_coordinate(rest, job.source.lengths[axis]) - job.before[axis];
      if (inner < 0 || inner >= job.inner_lengths[axis]) {
        is_filled = job.mode == PadJob::Mode::constant;
        if (!is_filled) inner = folded_inside(job.mode, inner, job.inner_lengths[axis]);
      }
      source += inner * job.source.strides[0][axis];
    }
    const Word filler = job.filler ? *static_cast<const Word*>(job.filler) : 0;
    static_cast<Word*>(job.out)[place] = is_filled ? filler : static_cast<const Word*>(job.from)[source];
  });
}

/// `number` times each level of one role, or `otherwise` if there is none.
PLANISH_DEVICE float times_levels(const TableJob& job, TableJob::Level::Role role, int64_t row, int column,
                                  float number, float otherwise) {
  PLANISH_UNROLL
  for (int index = 0; index < TableJob::kMaxLevels; ++index) {
    const TableJob::Level& level = job.levels[index];
    if (level.role != role) continue;
    const int64_t at = level.group ? row * parts_of(job.width, level.group) + column / level.group : row;
    otherwise = number *= load_float(level.entries, level.dtype, at);
  }
  return otherwise;
}

PLANISH_DEVICE float overlap_entry(const TableJob& job, int64_t row, int column) {
  const uint8_t* bytes =
      static_cast<const uint8_t*>(job.codes) + row * OverlapCode::bytes_in_row(job.density, job.width);
  const auto nibbles_of = [&](int64_t period) {
    uint32_t nibbles = 0;
    for (int phase = 0; phase < job.density; ++phase)
      nibbles |= static_cast<uint32_t>(OverlapCode::nibble(bytes, period * job.density + phase)) << 4 * phase;
    return nibbles;
  };
  const int period = column / OverlapCode::kPeriod;
  const Words<2> sums =
      overlap_period(job.books, job.density, nibbles_of(period), period ? nibbles_of(period - 1) : 0, period > 0);
  return static_cast<float>((column % 8 < 4 ? sums.at[0] : sums.at[1]) >> column % 4 * 8 & 0xff) - 128;
}

PLANISH_DEVICE float table_entry(const TableJob& job, int64_t row, int column) {
  using Role = TableJob::Level::Role;
  if (job.bits == 0) return load_float(job.codes, job.dtype, row * job.width + column);
  if (job.density) return times_levels(job, Role::scale, row, column, overlap_entry(job, row, column), 0);
  const int64_t pack = row * parts_of(job.width, kCodesPerPack) + column / kCodesPerPack;
  const uint32_t quad =
      code_quad(static_cast<const uint32_t*>(job.codes) + pack * job.bits, job.bits, column % kCodesPerPack / 4);
  const float number =
      job.numbers[quad >> column % 4 * 8 & 0xff] - times_levels(job, Role::zero_point, row, column, 1, 0);
  return times_levels(job, Role::scale, row, column, number, number) +
         times_levels(job, Role::offset, row, column, 1, 0);
}

PLANISH_KERNEL(kThreads) read_table(TableJob job, Fault* fault) {
  for_each_element(job.count * job.width, [&](int64_t place) {
    int64_t line = place;
    const auto column = static_cast<int>(take_coordinate(line, job.width));
    const int64_t row = resolved(job.indices[line], job.table_rows, fault);
    job.out[place] = row < 0 ? 0 : table_entry(job, row, column);
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const CopyJob& job) {
  with_word(job.element_bytes,
            [&](auto word) { start_on_elements(launcher, copy_spaced<decltype(word)>, job.from_and_to.size, job); });
}

void enqueue(const Launcher& launcher, const GatherJob& job) {
  with_word(job.element_bytes, [&](auto word) {
    start_on_elements(launcher, gather<decltype(word)>, job.from_and_indices.size, job, launcher.fault);
  });
}

void enqueue(const Launcher& launcher, const PlaceJob& job) {
  with_word(job.element_bytes,
            [&](auto word) { start_on_elements(launcher, place_rows<decltype(word)>, job.rows * job.width, job); });
}

void enqueue(const Launcher& launcher, const PadJob& job) {
  with_word(job.element_bytes,
            [&](auto word) { start_on_elements(launcher, pad<decltype(word)>, job.source.size, job); });
}

void enqueue(const Launcher& launcher, const TableJob& job) {
  start_on_elements(launcher, read_table, job.count * job.width, job, launcher.fault);
}

}  // namespace planish::cuda
