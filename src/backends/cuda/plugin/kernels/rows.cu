// What a FusedLinear does before its products, and after them.

#include "backends/cuda/plugin/kernels/numbers.h"

namespace planish::cuda {
namespace {

constexpr int kMostRowThreads = 1024;
/// A warp holds a piece of a row, eight neighbours in each lane.
constexpr int kPiece = 8 * kLanes;
static_assert(kPiece == RowsJob::kMaxRotation);

/// Zeros lie past the end.
PLANISH_DEVICE Eight eight_at(const float* row, int column, int width) {
  Eight numbers{};
  if (width % 4 == 0 && column + 8 <= width) {
    PLANISH_UNROLL
    for (int half = 0; half < 8; half += 4) {
      const Words<4> words = load_words<4>(row + column + half);
      PLANISH_UNROLL
      for (int i = 0; i < 4; ++i) numbers[half + i] = float_of(words.at[i]);
    }
  } else {
    PLANISH_UNROLL
    for (int i = 0; i < 8; ++i)
      if (column + i < width) numbers[i] = row[column + i];
  }
  return numbers;
}

template <class Body>
PLANISH_DEVICE void for_each_of_eight(const Body& body) {
  PLANISH_UNROLL
  for (int i = 0; i < 8; ++i) body(i);
}

/// Calls `body` with this lane's first column. Whole warps come, even where the row ends.
template <class Body>
PLANISH_DEVICE void for_each_piece(int width, const Body& body) {
  for (int first = warp_index() * kPiece; first < width; first += 8 * thread_count()) body(first + 8 * lane_index());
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

/// One row, up to its rounding. It is computed again for each pass, from the cache, so that no width is too large.
struct Row {
  const RowsJob& job;
  const float* x;
  float mean = 0;
  float inverse_rms = 1;

  template <bool kSquares>
  PLANISH_DEVICE float mean_deviation() const {
    float sum = 0;
    for_each_piece(job.width, [&](int column) {
      const Eight numbers = eight_at(x, column, job.width);
      for_each_of_eight([&](int i) {
        const float deviation = column + i < job.width ? numbers[i] - mean : 0;
        sum += kSquares ? deviation * deviation : deviation;
      });
    });
    return join_block(sum, Sum{}) / static_cast<float>(job.width);
  }

  PLANISH_DEVICE void measure() {
    if (job.centres) mean = mean_deviation<false>();
    inverse_rms = 1 / sqrtf(mean_deviation<true>() + job.epsilon);
  }

  PLANISH_DEVICE Eight at(int column) const {
    Eight numbers = eight_at(x, column, job.width);
    const auto with = [&](const float* vector, const auto& apply) {
      if (!vector) return;
      const Eight others = eight_at(vector, column, job.width);
      for_each_of_eight([&](int i) { numbers[i] = apply(numbers[i], others[i]); });
    };
    with(job.gain, [&](float number, float gain) { return (number - mean) * inverse_rms * gain; });
    with(job.bias, Sum{});
    with(job.channel_scale, [](float number, float scale) { return number * scale; });
    if (job.rotation) rotate(numbers, job.rotation);
    return numbers;
  }
};

/// The power of two that brings `peak` to 2^13, where f16 has its full precision for 27 binades below.
PLANISH_DEVICE float f16_row_scale(float peak) {
  if (!std::isfinite(peak)) return 1;
  return Larger{}(float_of(bits_of(peak) & 0x7f800000U), 0x1p-100F) * 0x1p-13F;
}

PLANISH_DEVICE void write_row(const RowsJob& job, int64_t index) {
  Row row{job, job.x + index * job.width};
  if (job.gain) row.measure();

  const bool rounds = job.grid.kind != CodeGrid::Kind::none;
  const bool gives_codes = !holds_floats(job.to);
  float peak = 0;
  if (job.to == DType::f16 || (rounds && job.group == 0)) {
    for_each_piece(job.width, [&](int column) { peak = Larger{}(peak, peak_of(row.at(column))); });
    peak = join_block(peak, Larger{});
  }
  Rounding rounding = job.given_scale ? Rounding{job.grid, *job.given_scale} : Rounding::spanning(job.grid, peak);
  if (job.given_scale) peak = Smaller{}(peak, job.grid.top * fabsf(rounding.scale));
  const float row_scale = job.to == DType::f16 ? f16_row_scale(peak) : 1;
  if (job.row_scales && thread_index() == 0)
    job.row_scales[index] = !gives_codes ? row_scale : std::isfinite(peak) ? rounding.scale : NAN;

  const float inverse = 1 / row_scale;
  for_each_piece(job.stride, [&](int column) {
    Eight numbers = row.at(column);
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
    if (job.stride % 8 == 0) {
      if (column < job.stride) store_eight(job.out, job.to, at, numbers);
    } else {
      for_each_of_eight([&](int i) {
        if (column + i < job.stride) store_number(job.out, job.to, at + i, numbers[i]);
      });
    }
  });
}

PLANISH_KERNEL(kMostRowThreads) prepare_rows(RowsJob job) {
  for (int64_t index = blockIdx.x; index < job.rows; index += gridDim.x) write_row(job, index);
}

PLANISH_DEVICE float product_at(const FinishJob& job, const FinishJob::Product& product, int64_t row, int64_t output) {
  const int64_t at = row * job.stride + output;
  float sum = job.sums_are_integers ? static_cast<float>(static_cast<const int32_t*>(product.sums)[at]) : 0;
  for (int split = 0; !job.sums_are_integers && split < product.splits; ++split)
    sum += static_cast<const float*>(product.sums)[split * job.rows * job.stride + at];
  if (product.scales) sum *= product.scales[output];
  if (job.row_scales) sum *= job.row_scales[row];
  return product.bias ? sum + product.bias[output] : sum;
}

PLANISH_KERNEL(kThreads) finish_products(FinishJob job) {
  const FinishJob::Product product = blockIdx.y == 0   ? job.products[0]
                                     : blockIdx.y == 1 ? job.products[1]
                                                       : job.products[2];
  for_each_element(job.rows * product.outputs, [&](int64_t row) {
    const int64_t output = take_coordinate(row, product.outputs);
    const int64_t at = row * product.out_stride + output;
    float result = activated(job.activation, product_at(job, product, row, output));
    if (job.gated) result *= product_at(job, job.products[1], row, output);
    product.out[at] = job.residual ? result + job.residual[at] : result;
  });
}

}  // namespace

void enqueue(const Launcher& launcher, const RowsJob& job) {
  constexpr int64_t kFewRows = 256;  // too few to fill a card with small blocks
  const int64_t most = job.rows < kFewRows ? kMostRowThreads : kThreads;
  start(launcher, prepare_rows, blocks_for(job.rows, 1), std::min(parts_of(job.stride, kPiece) * kLanes, most), job);
}

void enqueue(const Launcher& launcher, const FinishJob& job) {
  constexpr int64_t kManyResults = 1 << 20;  // enough for each thread to take several
  int64_t results = 0;
  unsigned count = 0;
  for (unsigned index = 0; index < (job.gated ? 1 : kMaxSiblings); ++index) {
    results = std::max(results, job.rows * job.products[index].outputs);
    if (job.products[index].outputs) count = index + 1;
  }
  const unsigned blocks = blocks_for(results, results < kManyResults ? kThreads : 4 * kThreads);
  start(launcher, finish_products, dim3(blocks, count), kThreads, job);
}

}  // namespace planish::cuda
