#pragma once

#include <map>
#include <mutex>

#include "backends/cuda/gpu.h"
#include "backends/cuda/tile_packing.h"
#include "base/thread_pool.h"

namespace planish::cuda {

/// Puts each constant on the card once in each form, for as long as a kernel uses it. The file's pages are released.
class DeviceWeights {
 public:
  enum class Form : uint8_t {
    stored,  ///< Its parts one after another, where part_offsets() says.
    f16,     ///< Of bf16. A product's inputs are then rounded eight times more finely.
    tiles,   ///< All codes, all levels, and then the scale of each output.
  };

  /// `threads` packs the tiles.
  DeviceWeights(Gpu& gpu, ThreadPool& threads) : gpu_(gpu), threads_(threads) {}

  /// The form in which products take it, unless it is bf16 that does not fit f16.
  static Form form_to_multiply(const EncodedTensor& weight);
  /// For bf16: whether f16 holds every element to within 2^-16 of the largest.
  bool fits_f16(const Constant& weight) const;
  std::shared_ptr<const std::byte> get(const Constant& constant, Form form);
  /// What get() would add to the card.
  uint64_t bytes_to_add(const Constant& constant, Form form) const;
  uint64_t bytes_held() const;

  /// `stored` is what get() gave for that form.
  static VptqParts vptq_parts(const EncodedTensor& tensor, const std::byte* stored);
  /// With one more entry, for the end.
  static std::vector<size_t> part_offsets(const EncodedTensor& tensor);

 private:
  struct Entry {
    std::weak_ptr<const std::byte> memory;
    uint64_t bytes = 0;
  };
  using ByConstant = std::map<std::weak_ptr<const EncodedTensor>, Entry, std::owner_less<>>;

  static uint64_t bytes_of(const EncodedTensor& tensor, Form form);
  void upload_parts(const EncodedTensor& tensor, std::byte* to);
  void upload_as_f16(const EncodedTensor& tensor, std::byte* to);
  void upload_tiles(const EncodedTensor& tensor, std::byte* to);

  Gpu& gpu_;
  ThreadPool& threads_;
  mutable std::mutex mutex_;
  std::array<ByConstant, 3> entries_;  // by form
};

}  // namespace planish::cuda
