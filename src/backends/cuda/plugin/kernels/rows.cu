// What a FusedLinear does before its products: norm, scale, rotation and rounding, a block for each row.

#include "backends/cuda/plugin/kernels/numbers.h"

namespace planish::cuda {
namespace {

constexpr int kMostRowThreads = 512;
/// A warp holds a piece of a row, eight neighbours in each lane.
constexpr int kPiece = 8 * kLanes;
static_assert(kPiece == RowsJob::kMaxRotation);
constexpr int kHeldPieces = 4;

template <class Body>
PLANISH_DEVICE void for_each_of_eight(const Body& body) {
  PLANISH_UNROLL
  for (int i = 0; i < 8; ++i) body(i);
}

PLANISH_DEVICE void rotate(Eight& numbers, int block) {
  PLANISH_UNROLL
  for (int distance = 1; distance < 8; distance *= 2) {
    const Eight old = numbers;
    for_each_of_eight([&](int i) { numbers[i] = old[i ^ distance] + (i & distance ? -old[i] : old[i]); });
  }
  for (int distance = 1; distance < block / 8; distance *= 2) {
    const bool is_second = lane_index() & distance;
    for_each_of_eight([&](int i) {
      numbers[i] = of_lane(numbers[i], lane_index() ^ distance) + (is_second ? -numbers[i] : numbers[i]);
    });
  }
  const float entry = 1 / sqrtf(static_cast<float>(block));
  for_each_of_eight([&](int i) { numbers[i] *= entry; });
}

PLANISH_DEVICE float peak_of(const Eight& numbers) {
  float peak = 0;
  for_each_of_eight([&](int i) { peak = Larger{}(peak, fabsf(numbers[i])); });
  return peak;
}

/// One row, up to its rounding. If it is held, it stays in registers, and its width is a multiple of 8. Otherwise each
/// pass computes it again from the cache, so that no width is too large.
template <bool kIsHeld>
class Row {
 public:
  PLANISH_DEVICE Row(const RowsJob& job, const float* x) : job_(job), x_(x) {
    if constexpr (kIsHeld) held_ = pieces_at(x, 0);
    if (job.gain && job.centres) mean_ = mean_deviation<false>();
    if (job.gain) inverse_rms_ = 1 / sqrtf(mean_deviation<true>() + job.epsilon);
    if constexpr (kIsHeld) transform(held_, 0);
  }

  /// Calls `body(numbers, column)` up to the stride. Whole warps come, even where the row ends.
  template <bool kTransformed = true, class Body>
  PLANISH_DEVICE void for_each_piece(const Body& body) const {
    for (int first = 0; first < (kIsHeld ? 1 : job_.stride); first += 8 * thread_count() * kCount) {
      Pieces pieces = kIsHeld ? held_ : pieces_at(x_, first);
      if constexpr (kTransformed && !kIsHeld) transform(pieces, first);
      PLANISH_UNROLL
      for (int piece = 0; piece < kCount; ++piece)
        if (is_reached(first, piece)) body(pieces[piece], column_of(first, piece));
    }
  }

 private:
  static constexpr int kCount = kIsHeld ? kHeldPieces : 1;
  using Pieces = std::array<Eight, kCount>;

  static PLANISH_DEVICE int column_of(int first, int piece) {
    return first + 8 * (piece * thread_count() + thread_index());
  }
  PLANISH_DEVICE bool is_reached(int first, int piece) const {
    return column_of(first, piece) - 8 * lane_index() < job_.stride;
  }

  /// Zeros lie past the end. No branch guards the loads, so they are issued together.
  PLANISH_DEVICE Pieces pieces_at(const float* vector, int first) const {
    constexpr int kInLoad = kIsHeld ? 4 : 1;
    Pieces pieces;
    PLANISH_UNROLL
    for (int index = 0; index < 8 * kCount; index += kInLoad) {
      const int column = column_of(first, index / 8) + index % 8;
      const auto numbers = load_floats<kInLoad>(vector + Smaller{}(column, job_.width - kInLoad));
      PLANISH_UNROLL
      for (int i = 0; i < kInLoad; ++i) pieces[index / 8][index % 8 + i] = column < job_.width ? numbers[i] : 0;
    }
    return pieces;
  }

  template <bool kSquares>
  PLANISH_DEVICE float mean_deviation() const {
    float sum = 0;
    for_each_piece<false>([&](const Eight& numbers, int column) {
      for_each_of_eight([&](int i) {
        const float deviation = column + i < job_.width ? numbers[i] - mean_ : 0;
        sum += kSquares ? deviation * deviation : deviation;
      });
    });
    return join_block(sum, Sum{}) / static_cast<float>(job_.width);
  }

  PLANISH_DEVICE void transform(Pieces& pieces, int first) const {
    const auto with = [&](const float* vector, const auto& apply) {
      if (!vector) return;
      const Pieces others = pieces_at(vector, first);
      PLANISH_UNROLL
      for (int piece = 0; piece < kCount; ++piece)
        for_each_of_eight([&](int i) { pieces[piece][i] = apply(pieces[piece][i], others[piece][i]); });
    };
    with(job_.gain, [&](float number, float gain) { return (number - mean_) * inverse_rms_ * gain; });
    with(job_.bias, Sum{});
    with(job_.channel_scale, [](float number, float scale) { return number * scale; });
    PLANISH_UNROLL
    for (int piece = 0; piece < kCount; ++piece)
      if (job_.rotation && is_reached(first, piece)) rotate(pieces[piece], job_.rotation);
  }

  const RowsJob& job_;
  const float* x_;
  Pieces held_{};
  float mean_ = 0;
  float inverse_rms_ = 1;
};

/// The power of two that brings `peak` to 2^13, where f16 has its full precision for 27 binades below.
PLANISH_DEVICE float f16_row_scale(float peak) {
  if (!std::isfinite(peak)) return 1;
  return Larger{}(float_of(bits_of(peak) & 0x7f800000U), 0x1p-100F) * 0x1p-13F;
}

template <bool kIsHeld>
PLANISH_KERNEL(kMostRowThreads)
prepare_rows(RowsJob job) {
  const int64_t index = blockIdx.x;
  const Row<kIsHeld> row(job, job.x + index * job.width);
  const bool rounds = job.grid.kind != CodeGrid::Kind::none;
  const bool gives_codes = !holds_floats(job.to);
  float peak = 0;
  if (job.to == DType::f16 || (rounds && job.group == 0)) {
    row.for_each_piece([&](const Eight& numbers, int) { peak = Larger{}(peak, peak_of(numbers)); });
    peak = join_block(peak, Larger{});
  }
  Rounding rounding = job.given_scale ? Rounding{job.grid, *job.given_scale} : Rounding::spanning(job.grid, peak);
  if (job.given_scale) peak = Smaller{}(peak, job.grid.top * fabsf(rounding.scale));
  const float row_scale = job.to == DType::f16 ? f16_row_scale(peak) : 1;
  if (job.row_scales && thread_index() == 0)
    job.row_scales[index] = !gives_codes ? row_scale : std::isfinite(peak) ? rounding.scale : NAN;

  const float inverse = 1 / row_scale;
  row.for_each_piece([&](Eight numbers, int column) {
    if (rounds && job.group) {
      const float own = peak_of(numbers);
      rounding =
          Rounding::spanning(job.grid, job.group == kPiece ? join_lanes(own, Larger{}) : join_lanes<4>(own, Larger{}));
    }
    for_each_of_eight([&](int i) {
      if (rounds) numbers[i] = gives_codes ? rounding.code_of(numbers[i]) : rounding.rounded(numbers[i]);
      numbers[i] = column + i < job.width ? numbers[i] * inverse : 0;
    });
    const int64_t at = index * job.stride + column;
    if (kIsHeld || job.stride % 8 == 0) {
      if (column < job.stride) store_eight(job.out, job.to, at, numbers);
    } else {
      for_each_of_eight([&](int i) {
        if (column + i < job.stride) store_number(job.out, job.to, at + i, numbers[i]);
      });
    }
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const RowsJob& job) {
  constexpr int64_t kFewRows = 256;  // too few to fill a card with small blocks
  const int64_t warps = parts_of(job.stride, job.rows < kFewRows ? kPiece : kHeldPieces * kPiece);
  const auto threads = static_cast<int>(std::min<int64_t>(warps * kLanes, kMostRowThreads));
  const bool is_held = job.width % 8 == 0 && job.stride <= 8 * threads * kHeldPieces;
  start(launcher, is_held ? prepare_rows<true> : prepare_rows<false>, job.rows, threads, job);
}

}  // namespace planish::cuda
