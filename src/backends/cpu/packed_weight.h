#pragma once

#include <atomic>
#include <memory>

#include "backends/cpu/isa.h"
#include "base/thread_pool.h"
#include "ir/encoded_tensor.h"

namespace planish::cpu {

/// A matrix of packed codes as strips: IntegerStrips or OverlapStrips for planish's own encodings, and otherwise
/// GeneralStrips.
class PackedWeight {
 public:
  static bool can_hold(const Encoding& encoding);
  static bool takes_int8(const Encoding& encoding);
  static size_t bytes_for(const EncodedTensor& weight);
  /// Fills `memory`, and releases the source's mapped pages as it goes.
  PackedWeight(const EncodedTensor& weight, std::shared_ptr<std::byte> memory, ThreadPool& threads);

  bool is_general() const { return !is_own_; }
  /// 0 unless it has OverlapStrips.
  int density() const { return encoding_.density; }
  const StripFormat& format() const { return format_; }
  /// The groups from `first` to before `end` of a strip. For an IntegerStrip, `first` is even.
  GeneralStrip general_strip(int64_t index, int64_t first, int64_t end) const {
    return {format_, start_of(index), first, end};
  }
  IntegerStrip integer_strip(int64_t index, int64_t first, int64_t end) const {
    return {start_of(index) + IntegerStrip::scales_offset(encoding_.bits, first), encoding_.bits, end - first};
  }
  OverlapStrip overlap_strip(int64_t index) const { return {OverlapCode::of(density()), start_of(index)}; }
  bool has_byte_blocks() const { return !byte_starts_.empty(); }
  bool has_large_pair() const { return has_large_pair_; }
  ByteBlock byte_block(int64_t strip, int64_t block) const;
  /// What the strips leave out. Null for general ones.
  const float* row_scales() const { return is_own_ ? row_scales_.data() : nullptr; }
  void decode_row(int64_t row, float* out) const;

 private:
  uint8_t* start_of(int64_t strip) const { return reinterpret_cast<uint8_t*>(memory_.get()) + strip * strip_bytes_; }
  int64_t blocks() const { return ceil_div(groups_, kGroupsPerBlock); }
  void pack_integer_strip(const EncodedTensor& rows, int64_t index);
  void pack_overlap_strip(const EncodedTensor& rows, int64_t index);
  void pack_general_strip(const EncodedTensor& rows, int64_t index);
  void sum_bytes(int64_t index, int64_t lanes);
  void decode_general_row(int64_t row, float* out) const;

  Encoding encoding_;
  bool is_own_;
  int64_t columns_;
  int64_t groups_;
  StripFormat format_;
  int64_t strip_bytes_;
  std::shared_ptr<std::byte> memory_;
  std::vector<float> row_scales_;
  std::vector<int32_t> byte_starts_;
  std::vector<RunPowers> byte_powers_;
  std::atomic<bool> has_large_pair_ = false;
};

/// A matrix or a filter in f32, as strips [depth][32]. A filter's depth runs over its taps and then its channels or,
/// with a tile, over the points of winograd.h and then its channels.
class FloatStrips {
 public:
  static size_t bytes_for(const EncodedTensor& weight, int tile);
  FloatStrips(const EncodedTensor& weight, int tile, std::shared_ptr<std::byte> memory, const Isa& isa,
              ThreadPool& threads);

  float* strip(int64_t index, int64_t first = 0) const {
    return reinterpret_cast<float*>(memory_.get()) + (index * depth_ + first) * kStripWidth;
  }

 private:
  int64_t depth_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace planish::cpu
