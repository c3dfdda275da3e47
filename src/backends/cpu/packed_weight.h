#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/cpu/layouts.h"
#include "base/thread_pool.h"
#include "ir/encoded_tensor.h"

namespace planish::cpu {

/// A matrix of packed codes as panels: IntegerPanels if it takes int8 activations, and otherwise GeneralPanels.
class PackedWeight {
 public:
  static bool can_hold(const Encoding& encoding);
  static bool takes_int8(const Encoding& encoding);
  static size_t bytes_for(const EncodedTensor& weight);
  /// Fills `memory`, and releases the source's mapped pages as it goes.
  PackedWeight(const EncodedTensor& weight, std::shared_ptr<std::byte> memory, ThreadPool& threads);

  bool is_general() const { return !takes_int8_; }
  GeneralPanel general_panel(int64_t index) const { return {format_, start_of(index), 0, groups_}; }
  IntegerPanel panel(int64_t index) const { return {start_of(index), encoding_.bits, groups_}; }
  /// What IntegerPanels leave out. Null for general ones.
  const float* row_scales() const { return takes_int8_ ? row_scales_.data() : nullptr; }
  void decode_row(int64_t row, float* out) const;

 private:
  uint8_t* start_of(int64_t panel) const { return reinterpret_cast<uint8_t*>(memory_.get()) + panel * panel_bytes_; }
  void pack_integer_panel(const EncodedTensor& rows, int64_t index);
  void pack_general_panel(const EncodedTensor& rows, int64_t index);
  void decode_general_row(int64_t row, float* out) const;

  Encoding encoding_;
  bool takes_int8_;
  int64_t columns_;
  int64_t groups_;
  PanelFormat format_;
  int64_t panel_bytes_;
  std::shared_ptr<std::byte> memory_;
  std::vector<float> row_scales_;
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
