#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/cpu/layouts.h"
#include "base/thread_pool.h"
#include "ir/encoded_tensor.h"

namespace planish::cpu {

/// An integer matrix as panels.
class PackedWeight {
 public:
  static bool can_hold(const Encoding& encoding);
  static size_t bytes_for(const EncodedTensor& weight);
  /// Fills `memory`, and releases the source's mapped pages as it goes.
  PackedWeight(const EncodedTensor& weight, std::shared_ptr<std::byte> memory, ThreadPool& threads);

  IntegerPanel panel(int64_t index) const {
    return {reinterpret_cast<const uint8_t*>(memory_.get()) + index * panel_bytes_, bits_, groups_};
  }
  const float* row_scales() const { return row_scales_.values<float>().data(); }
  void decode_row(int64_t row, float* out) const;

 private:
  void pack_panel(const EncodedTensor& weight, int64_t index);

  int bits_;
  int64_t columns_;
  int64_t groups_;
  int64_t panel_bytes_;
  std::shared_ptr<std::byte> memory_;
  Tensor row_scales_;
};

/// Packs each constant once, for as long as a kernel uses it.
class PackedWeights {
 public:
  explicit PackedWeights(ThreadPool& threads) : threads_(threads) {}
  std::shared_ptr<const PackedWeight> get(const Constant& weight);

 private:
  std::shared_ptr<std::byte> take_memory(size_t bytes);

  ThreadPool& threads_;
  std::mutex mutex_;
  std::map<std::weak_ptr<const EncodedTensor>, std::weak_ptr<const PackedWeight>, std::owner_less<>> packed_;
  // Small weights share a slab, so that they too lie on huge pages.
  std::weak_ptr<std::byte> slab_;
  size_t slab_used_ = 0;
};

}  // namespace planish::cpu
