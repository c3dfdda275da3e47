#include "backends/cpu/weight_cache.h"

#include <bit>

#include "base/memory.h"
#include "base/system.h"

namespace planish::cpu {
namespace {

constexpr size_t kLargestSlab = size_t{256} << 20;

std::atomic<uint64_t> packed_float_bytes;

}  // namespace

std::shared_ptr<const FloatStrips> PackedWeights::floats(const Constant& weight, int tile) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const FloatStrips> packed = floats_[tile][weight].lock();
  if (packed) return packed;
  const size_t bytes = FloatStrips::bytes_for(*weight, tile);
  std::shared_ptr<std::byte> memory = take_memory(bytes);
  packed_float_bytes += bytes;
  const auto give_back = [memory, bytes](std::byte*) mutable {
    packed_float_bytes -= bytes;
    memory.reset();
  };
  floats_[tile][weight] = packed =
      std::make_shared<FloatStrips>(*weight, tile, std::shared_ptr<std::byte>(memory.get(), give_back), isa_, threads_);
  return packed;
}

std::shared_ptr<const FloatStrips> PackedWeights::floats_if_room(const Constant& weight) {
  const std::lock_guard lock(mutex_);
  static const uint64_t room = memory_limit() / 4;
  return packed_float_bytes + FloatStrips::bytes_for(*weight, 0) > room ? floats_[0][weight].lock() : floats(weight);
}

std::shared_ptr<const PackedWeight> PackedWeights::get(const Constant& weight) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const PackedWeight> packed = packed_[weight].lock();
  if (!packed)
    packed_[weight] = packed =
        std::make_shared<PackedWeight>(*weight, take_memory(PackedWeight::bytes_for(*weight)), threads_);
  return packed;
}

std::shared_ptr<const VptqWeight> PackedWeights::vptq(const Constant& weight) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const VptqWeight> packed = vptq_[weight].lock();
  if (!packed) vptq_[weight] = packed = std::make_shared<VptqWeight>(*weight);
  return packed;
}

std::shared_ptr<std::byte> PackedWeights::take_memory(size_t bytes) {
  if (bytes > kLargestSlab / 4) return allocate(bytes);
  std::shared_ptr<std::byte> slab = slab_.lock();
  if (!slab || slab_used_ + bytes > slab_bytes_) {
    slab_bytes_ = std::min(kLargestSlab, std::bit_ceil(std::max(slab ? 2 * slab_bytes_ : 0, 4 * bytes)));
    slab_ = slab = allocate(slab_bytes_);
    slab_used_ = 0;
  }
  std::byte* start = slab.get() + slab_used_;
  slab_used_ += round_up(bytes, 64);
  return {slab, start};
}

}  // namespace planish::cpu
