#pragma once

#include <map>
#include <mutex>

#include "backends/cpu/packed_weight.h"
#include "backends/cpu/vptq_weight.h"

namespace planish::cpu {

/// Packs each constant once, for as long as a kernel uses it.
class PackedWeights {
 public:
  PackedWeights(const Isa& isa, ThreadPool& threads) : isa_(isa), threads_(threads) {}
  std::shared_ptr<const PackedWeight> get(const Constant& weight);
  std::shared_ptr<const VptqWeight> vptq(const Constant& weight);
  std::shared_ptr<const FloatStrips> floats(const Constant& weight, int tile = 0);
  /// Null once all models' packed floats take a quarter of the machine's memory. The rest stays mapped.
  std::shared_ptr<const FloatStrips> floats_if_room(const Constant& weight);

 private:
  template <class Packed>
  using ByConstant = std::map<std::weak_ptr<const EncodedTensor>, std::weak_ptr<const Packed>, std::owner_less<>>;

  std::shared_ptr<std::byte> take_memory(size_t bytes);

  const Isa& isa_;
  ThreadPool& threads_;
  std::recursive_mutex mutex_;
  ByConstant<PackedWeight> packed_;
  ByConstant<VptqWeight> vptq_;
  std::map<int, ByConstant<FloatStrips>> floats_;  // by tile
  // Small weights share a slab, so that they too lie on huge pages.
  std::weak_ptr<std::byte> slab_;
  size_t slab_bytes_ = 0;
  size_t slab_used_ = 0;
};

}  // namespace planish::cpu
