#pragma once

#include "backends/cuda/plugin/kernels/numbers.h"

// What the kernels of attention share.

namespace planish::cuda {

enum Part { kKeys, kValues };

PLANISH_DEVICE int64_t position_of(const AttentionJob& job, int64_t token) {
  return job.positions ? job.positions[token] : token % job.length;
}

PLANISH_DEVICE int64_t sequence_of(const AttentionJob& job, int64_t token) {
  return job.sequences ? job.sequences[token] : token / job.length;
}

PLANISH_DEVICE int64_t first_visible(const AttentionJob& job, int64_t position) {
  return job.window && position >= job.window ? position - job.window + 1 : 0;
}

/// The keys or the values of one head in one page. Slots that were never written hold anything.
template <DType kState>
struct PagePart {
  static constexpr int kElementBytes = kState == DType::f32 ? 4 : kState == DType::f16 ? 2 : 1;

  std::byte* start;
  int room;

  PLANISH_DEVICE PagePart(const AttentionJob& job, int64_t sequence, int64_t position, int kv_head, int part)
      : room(job.room) {
    const int64_t entry = sequence * job.blocks + position / AttentionJob::kPageTokens;
    start = job.pages + (((job.table ? job.table[entry] : entry) * job.kv_heads + kv_head) * 2 + part) * job.part_bytes;
  }
  PLANISH_DEVICE std::byte* at(int slot, int element) const { return start + (slot * room + element) * kElementBytes; }
  PLANISH_DEVICE float& scale(int slot) const {
    return reinterpret_cast<float*>(at(AttentionJob::kPageTokens, 0))[slot];
  }

  /// `element` is a multiple of `kCount`, which is 4 or 8.
  template <int kCount>
  PLANISH_DEVICE std::array<float, kCount> read(int slot, int element) const {
    constexpr int kWords = kState == DType::f32 ? 4 : kCount * kElementBytes / 4;
    constexpr int kInLoad = 4 * kWords / kElementBytes;
    std::array<float, kCount> numbers;
    PLANISH_UNROLL
    for (int first = 0; first < kCount; first += kInLoad) {
      const Words<kWords> words = load_words<kWords>(at(slot, element + first));
      PLANISH_UNROLL
      for (int i = 0; i < kInLoad; ++i) {
        if constexpr (kState == DType::f32) numbers[first + i] = float_of(words.at[i]);
        if constexpr (kState == DType::f16) numbers[i] = from_pair(words.at[i / 2], i % 2, DType::f16);
        if constexpr (kState == DType::i8)
          numbers[i] = static_cast<float>(static_cast<int8_t>(words.at[i / 4] >> i % 4 * 8)) * scale(slot);
      }
    }
    return numbers;
  }
};

PLANISH_DEVICE float score_of(const AttentionJob& job, float product, int head, int64_t distance) {
  const float scaled = product * job.scale;
  const float score = job.score_cap > 0 ? job.score_cap * tanhf(scaled / job.score_cap) : scaled;
  if (!job.distance_bias) return score;
  return score + job.distance_bias[head * job.bias_columns + Smaller{}(distance, job.bias_columns - 1)];
}

}  // namespace planish::cuda
