#include "quant/beam.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "quant/lane_loops.h"

namespace planish {
namespace {

constexpr int kEntries = OverlapCode::kEntries;
constexpr int kColumns = NibbleEffects::kColumns;
constexpr int kReach = NibbleEffects::kReach;
constexpr int kPathsPerMark = 32;
constexpr int kMarksPerChunk = kEntries / 2;

// NOLINTBEGIN(modernize-use-using): Clang would not lower an alias's alignment
typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t EightKeys __attribute__((vector_size(32), aligned(4), may_alias));
// NOLINTEND(modernize-use-using)
using Keys = std::array<int32_t, kEntries>;

const Eight* eights(const float* floats) { return reinterpret_cast<const Eight*>(floats); }
Eight* eights(float* floats) { return reinterpret_cast<Eight*>(floats); }
constexpr int capacity_of(int width) { return width + width / 4; }

// Costs are never negative, so their bits sort as they do. Returns the least.
template <int kSettled>
PLANISH_INLINE int32_t price(std::span<const Beam::Path> paths, const NibbleEffects::Step& step, int column,
                             Keys* keys) {
  EightKeys least = EightKeys{} + INT32_MAX;
  for (const Beam::Path& path : paths) {
    for (int half = 0; half < 2; ++half) {
      Eight cost = path.cost - Eight{};
      for (int index = 0; index < kSettled; ++index) {
        const Eight miss = path.misses[column + index] - eights(step.settled[index].data())[half];
        cost += miss * miss;
      }
      const EightKeys key = reinterpret_cast<EightKeys>(cost) & INT32_MAX;
      reinterpret_cast<EightKeys*>(keys->data())[half] = key;
      least = key < least ? key : least;
    }
    ++keys;
  }
  int32_t result = INT32_MAX;
  for (int lane = 0; lane < 8; ++lane) result = std::min(result, least[lane]);
  return result;
}

// Sets a bit for each key up to `cut`: for each 32 paths, a word of 32 bits for each entry. Returns their number.
PLANISH_INLINE int mark(const Keys* keys, int paths, int32_t cut, uint64_t* marks) {
  int count = 0;
  for (int first = 0; first < paths; first += kPathsPerMark, marks += kMarksPerChunk) {
    using Bits = uint32_t __attribute__((vector_size(32)));
    Bits above[2] = {~Bits{}, ~Bits{}};
    for (int path = std::min(paths, first + kPathsPerMark) - 1; path >= first; --path)
      for (int half = 0; half < 2; ++half)
        above[half] +=
            above[half] - reinterpret_cast<Bits>(reinterpret_cast<const EightKeys*>(keys[path].data())[half] > cut);
    std::memcpy(marks, above, sizeof above);
    for (int word = 0; word < kMarksPerChunk; ++word) count += std::popcount(marks[word] = ~marks[word]);
  }
  return count;
}

// Sorting would take longer than all the rest, so this seeks a cut that leaves about `width`.
PLANISH_INLINE void mark_best(const Keys* keys, int paths, int32_t least, int width, float& spread, uint64_t* marks) {
  constexpr int kMostTries = 40;
  if (paths * kEntries <= capacity_of(width)) return static_cast<void>(mark(keys, paths, INT32_MAX, marks));
  const auto cut_at = [&](float above) {
    return std::max(least, std::bit_cast<int32_t>(std::bit_cast<float>(least) + above) & INT32_MAX);
  };
  float low = 0;
  float high = INFINITY;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const int count = mark(keys, paths, cut_at(spread), marks);
    if (count >= width - width / 4 && count <= capacity_of(width)) return;
    (count < width ? low : high) = spread;
    spread *= std::sqrt(static_cast<float>(width) / static_cast<float>(std::max(count, 1)));
    const bool is_inside = spread > low && spread < high;
    if (!is_inside || (tries > 2 && high < INFINITY)) spread = (low + high) / 2;
    if (tries > 2 && high == INFINITY) spread = 4 * low;
  }
  // Too many tie.
  mark(keys, paths, cut_at(low), marks);
  spread = 1;
}

template <int kFirstEight>
PLANISH_INLINE void subtract_from(const float* from, const float* effect, float* to) {
#pragma GCC unroll 8
  for (int index = kFirstEight; index < kReach / 8; ++index)
    eights(to)[index] = eights(from)[index] - eights(effect)[index];
}

// Paths that end in the same nibbles have nearly the same future, and only the cheapest of them is kept.
template <int kFirstEight>
PLANISH_INLINE int extend(std::span<const Beam::Path> paths, const NibbleEffects::Step& step, int nibble, int memory,
                          float least, Beam::Room& room) {
  constexpr int kSlotBits = 9;
  std::array<uint8_t, 1 << kSlotBits> places{};
  const uint32_t remembered = (1U << 4 * memory) - 1;
  const int capacity = static_cast<int>(room.paths.size());
  int count = 0;
  for (size_t word = 0; word < (paths.size() + kPathsPerMark - 1) / kPathsPerMark * kMarksPerChunk; ++word) {
    for (uint64_t marks = room.marks[word]; marks && count < capacity; marks &= marks - 1) {
      const unsigned bit = std::countr_zero(marks);
      const size_t parent = word / kMarksPerChunk * kPathsPerMark + bit % kPathsPerMark;
      const size_t entry = word % kMarksPerChunk * 2 + bit / kPathsPerMark;
      const Beam::Path& from = paths[parent];
      const float cost = std::bit_cast<float>(room.costs[parent][entry]) - least;
      const uint32_t recent = (from.recent << 4 | entry) & remembered;
      uint8_t& place = places[recent * 0x9e3779b1U >> (32 - kSlotBits)];
      const bool is_twin = (place < count) & (room.paths[place].recent == recent);
      if (is_twin && room.paths[place].cost <= cost) continue;
      if (!is_twin) place = count++;
      Beam::Path& to = room.paths[place];
      subtract_from<kFirstEight>(from.misses.data(), step.of_entry[entry].data(), to.misses.data());
      to.nibbles = from.nibbles;
      to.nibbles[nibble / 2] = (recent << 4 & 0xf0) | (recent >> 4 & 15);
      to.earlier = from.earlier;
      to.cost = cost;
      to.recent = recent;
    }
  }
  return count;
}

}  // namespace

PLANISH_ALSO_FOR_AVX2 void NibbleEffects::prepare(const OverlapCode& code, const float* gains, int64_t gain_stride,
                                                  const Misses& roots, int64_t columns) {
  density = code.density;
  std::array<Misses, kColumns + OverlapCode::kTaps> of_column{};
  for (int from = 0; from < std::min<int64_t>(std::ssize(of_column), columns); ++from) {
    of_column[from][from] = roots[from];
    for (int to = from + 1; gains && to < std::min<int64_t>(kReach, columns); ++to)
      of_column[from][to] = roots[to] * gains[to * gain_stride + from];
  }
  for (int nibble = 0; nibble < kColumns / OverlapCode::kPeriod * density; ++nibble) {
    Step& step = steps[nibble];
    const int first = code.start(nibble);
    for (int entry = 0; entry < kEntries; ++entry) {
      Eight sums[kReach / 8] = {};
      for (int column = first; const int8_t tap : code.book(nibble)[entry]) {
#pragma GCC unroll 8
        for (int index = 0; index < kReach / 8; ++index)
          sums[index] += static_cast<float>(tap) * eights(of_column[column].data())[index];
        ++column;
      }
      std::memcpy(step.of_entry[entry].data(), sums, sizeof sums);
      for (int index = 0; index < kMostSettled; ++index)
        step.settled[index][entry] = step.of_entry[entry][first + index];
    }
  }
}

void Beam::restart() {
  paths_.resize(capacity_of(width_));
  paths_[0] = {};
  count_ = 1;
  spreads_.fill(1);
}

PLANISH_ALSO_FOR_AVX2 void Beam::advance(const NibbleEffects& effects, const float* common, Room& room) {
  room.paths.resize(paths_.size());
  room.costs.resize(paths_.size());
  room.marks.resize((paths_.size() / kPathsPerMark + 1) * kMarksPerChunk);
  for (Path& path : std::span(paths_).first(count_)) {
    for (int column = 0; column < kColumns; ++column)
      path.misses[column] = common[column] + std::exchange(path.misses[kColumns + column], 0);
    path.earlier = path.nibbles;
  }
  const int density = effects.density;
  for (int nibble = 0; nibble < kColumns / OverlapCode::kPeriod * density; ++nibble) {
    const NibbleEffects::Step& step = effects.steps[nibble];
    const int first = OverlapCode::start(density, nibble);
    const int end = OverlapCode::start(density, nibble + 1);
    const std::span<const Path> paths(paths_.data(), count_);
    Keys* keys = room.costs.data();
    const int32_t least = end - first == 1   ? price<1>(paths, step, first, keys)
                          : end - first == 2 ? price<2>(paths, step, first, keys)
                                             : price<3>(paths, step, first, keys);
    mark_best(keys, count_, least, width_, spreads_[nibble % density], room.marks.data());
    const auto floor = std::bit_cast<float>(least);
    count_ = end < kColumns / 2 ? extend<0>(paths, step, nibble, density - 1, floor, room)
                                : extend<kColumns / 16>(paths, step, nibble, density - 1, floor, room);
    paths_.swap(room.paths);
  }
}

const Beam::Path& Beam::best() const {
  return *std::ranges::min_element(std::span(paths_).first(count_), {}, &Path::cost);
}

Beam::Nibbles Beam::settle_earlier() {
  const Nibbles chosen = best().earlier;
  const auto dropped =
      std::ranges::remove_if(std::span(paths_).first(count_), [&](const Path& path) { return path.earlier != chosen; });
  count_ -= static_cast<int>(dropped.size());
  return chosen;
}

}  // namespace planish
