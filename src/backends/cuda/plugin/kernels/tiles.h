#pragma once

#include "backends/cuda/plugin/kernels/overlap.h"
#include "ir/code_packing.h"

// Unpacks Tiles in registers.

namespace planish::cuda {

/// Eight neighbouring weights of one output, as f16 pairs.
using Chunk = Words<4>;

/// From 1024 up, the last bit of an f16 is worth 1. So a byte under that exponent becomes a number by a subtraction.
PLANISH_DEVICE uint32_t centred(uint32_t bytes, uint32_t selector, uint32_t middle) {
  return f16_subtract(pick_bytes(bytes, 0x64646464U, selector), (0x6400U + middle) * 0x10001U);
}

/// One lane's share of a tile: four chunks of each of four outputs.
template <Tiles::Codes kCodes, int kBits, bool kByteScales>
class TileShare {
 public:
  static constexpr int kBlocks = TileProductJob::blocks_in_multiprocessor(kBits, kByteScales);

  /// The first input of the lane's chunk, in a tile.
  static PLANISH_DEVICE int column_of(int chunk) { return 32 * chunk + lane_index() % 4 * 8; }

  /// `tile` counts along the strips.
  PLANISH_DEVICE void load(const Tiles& matrix, const Tiles::Format& format, int64_t tile) {
    const int lane = lane_index();
    PLANISH_UNROLL
    for (int word = 0; word < kBits; ++word)
      codes_[word] = load_words<4>(matrix.codes + ((tile * kBits + word) * kLanes + lane) * 4);
    PLANISH_UNROLL
    for (int chunk = 0; chunk < (kByteScales ? 1 : 4); ++chunk) {
      const int64_t span = kByteScales ? tile : tile * format.spans + (4 * chunk + lane % 4) * format.spans / 16;
      levels_[chunk] = load_words<4>(matrix.levels + (span * 8 + lane / 4) * 4);
    }
  }

  PLANISH_DEVICE Chunk weights(const Tiles::Format& format, int output, int chunk) const {
    std::array<uint32_t, kBits> pack;
    PLANISH_UNROLL
    for (int word = 0; word < kBits; ++word) pack[word] = codes_[word].at[output];
    const uint32_t level = levels_[kByteScales ? 0 : chunk].at[output];
    const uint32_t scale = kByteScales ? centred(level, 0x4040 + 0x0101 * chunk, 128) : pick_bytes(level, 0, 0x1010);
    const uint32_t offset = kByteScales ? 0 : pick_bytes(level, 0, 0x3232);
    Chunk result;
    PLANISH_UNROLL
    for (int half = 0; half < 2; ++half) {
      uint32_t quad = code_quad(pack.data(), kBits, 2 * chunk + half);
      if constexpr (kCodes == Tiles::Codes::table) quad = looked_up(format.table, quad);
      result.at[2 * half] = f16_multiply_add(numbers_of(quad, 0), scale, offset);
      result.at[2 * half + 1] = f16_multiply_add(numbers_of(quad, 1), scale, offset);
    }
    return result;
  }

 private:
  /// An fp8 code comes out smaller by kFp8OverF16, which its scale makes up for.
  static PLANISH_DEVICE uint32_t numbers_of(uint32_t quad, int pair) {
    if constexpr (kCodes == Tiles::Codes::fp8) {
      const uint32_t high = pick_bytes(quad, 0, pair ? 0x3424 : 0x1404);
      return (high & 0x80008000U) | (high >> 1 & 0x3f803f80U);
    } else {
      return centred(quad, pair ? 0x4342 : 0x4140, kCodes == Tiles::Codes::table ? 128 : 1U << (kBits - 1));
    }
  }

  static PLANISH_DEVICE uint32_t looked_up(const std::array<uint32_t, 4>& table, uint32_t quad) {
    const uint32_t nibbles = pick_bytes(quad | quad >> 4, 0, 0x4420);
    return pick_bytes(pick_bytes(table[0], table[1], nibbles & 0x7777),
                      pick_bytes(table[2], table[3], nibbles & 0x7777), 0x3210 | (nibbles >> 1 & 0x4444));
  }

  std::array<Words<4>, kBits> codes_;
  std::array<Words<4>, kByteScales ? 1 : 4> levels_;
};

/// The same for overlapping codes. A chunk is a period.
template <int kDensity>
class OverlapShare {
 public:
  static constexpr int kWords = (kDensity + 1) / 2;
  static constexpr int kBlocks = TileProductJob::blocks_in_multiprocessor(kWords, false);

  static PLANISH_DEVICE int column_of(int chunk) { return lane_index() % 4 * 32 + 8 * chunk; }

  PLANISH_DEVICE void load(const Tiles& matrix, const Tiles::Format&, int64_t tile) {
    PLANISH_UNROLL
    for (int word = 0; word < kWords; ++word)
      codes_[word] = load_words<4>(matrix.codes + ((tile * kWords + word) * kLanes + lane_index()) * 4);
    before_ = load_words<4>(matrix.levels + (tile * 8 + lane_index() / 4) * 4);
  }

  /// For all lanes of a warp at once.
  PLANISH_DEVICE Chunk weights(const Tiles::Format& format, int output, int chunk) const {
    uint32_t earlier = nibbles_of(output, (chunk + 3) % 4) | 1;  // the first nibble has no tail
    if (chunk == 0) {
      earlier = word_of_lane(earlier, (lane_index() + kLanes - 1) % kLanes);
      if (lane_index() % 4 == 0) earlier = before_.at[output];
    }
    const Words<2> bytes = overlap_period(format.books, kDensity, nibbles_of(output, chunk), earlier, earlier & 1);
    Chunk result;
    PLANISH_UNROLL
    for (int pair = 0; pair < 4; ++pair) result.at[pair] = centred(bytes.at[pair / 2], pair % 2 ? 0x4342 : 0x4140, 128);
    return result;
  }

 private:
  PLANISH_DEVICE uint32_t nibbles_of(int output, int chunk) const {
    const int first = 4 * kDensity * chunk;
    const uint64_t high = codes_[(first + 4 * kDensity - 1) / 32].at[output];
    return static_cast<uint32_t>((high << 32 | codes_[first / 32].at[output]) >> first % 32);
  }

  std::array<Words<4>, kWords> codes_;
  Words<4> before_;
};

template <int kDensity = OverlapCode::kDensest, class Body>
void with_overlap_share(const Tiles::Format& format, const Body& body) {
  if constexpr (kDensity > OverlapCode::kSparsest)
    if (format.density < kDensity) return with_overlap_share<kDensity - 1>(format, body);
  body(OverlapShare<kDensity>{});
}

template <int kBits, class Body>
void with_integer_share(const Tiles::Format& format, const Body& body) {
  if (format.bits != kBits) return;
  if (format.spans == 0) return body(TileShare<Tiles::Codes::integer, kBits, true>{});
  body(TileShare<Tiles::Codes::integer, kBits, false>{});
}

/// Calls `body` with a TileShare for the format.
template <class Body>
void with_share(const Tiles::Format& format, const Body& body) {
  if (format.codes == Tiles::Codes::table) return body(TileShare<Tiles::Codes::table, 4, false>{});
  if (format.codes == Tiles::Codes::fp8) return body(TileShare<Tiles::Codes::fp8, 8, false>{});
  if (format.codes == Tiles::Codes::overlap) return with_overlap_share(format, body);
  with_integer_share<2>(format, body);
  with_integer_share<3>(format, body);
  with_integer_share<4>(format, body);
  with_integer_share<5>(format, body);
  with_integer_share<6>(format, body);
  with_integer_share<8>(format, body);
}

inline constexpr int kProductThreads = TileProductJob::kStripsInBlock * kLanes;

inline dim3 product_grid(const TileProductJob& job) {
  int strips = 0;
  for (const Tiles& matrix : job.matrices) strips += matrix.strips;
  return dim3(parts_of(strips, TileProductJob::kStripsInBlock), job.splits,
              parts_of(job.rows, TileProductJob::kRowsInBlock));
}

/// A warp's work in a TileProductJob: one strip, over one split of the steps. Warps of a block read the same inputs.
struct StripWork {
  Tiles matrix;
  int strip;
  /// Row 0 of the split's sums, at the strip's first output.
  float* sums;

  PLANISH_DEVICE explicit StripWork(const TileProductJob& job)
      : matrix(job.matrices[0]),
        strip(static_cast<int>(blockIdx.x) * TileProductJob::kStripsInBlock + warp_index()),
        sums(job.sums + blockIdx.y * job.rows * job.stride + int64_t{strip} * Tiles::kOutputs) {
    PLANISH_UNROLL
    for (int next = 1; next < kMaxSiblings; ++next) {
      if (strip < matrix.strips) break;
      strip -= matrix.strips;
      matrix = job.matrices[next];
    }
  }
  PLANISH_DEVICE bool is_idle() const { return strip >= matrix.strips; }

  /// Calls `body(share, step)`, with the next tile already on its way.
  template <class Share, class Body>
  PLANISH_DEVICE void for_each_tile(const TileProductJob& job, const Body& body) const {
    const int first = static_cast<int>(blockIdx.y) * job.steps / job.splits;
    const int end = static_cast<int>(blockIdx.y + 1) * job.steps / job.splits;
    Share next;
    next.load(matrix, job.format, int64_t{strip} * job.steps + first);
    for (int step = first; step < end; ++step) {
      const Share share = next;
      // Under a branch, the compiler would issue these loads late.
      next.load(matrix, job.format, int64_t{strip} * job.steps + Smaller{}(step + 1, end - 1));
      body(share, step);
    }
  }
};

PLANISH_DEVICE Eight eight_of(const Words<4>& pairs, DType dtype) {
  Eight numbers;
  PLANISH_UNROLL
  for (int i = 0; i < 8; ++i) numbers[i] = from_pair(pairs.at[i / 2], i % 2, dtype);
  return numbers;
}

}  // namespace planish::cuda
