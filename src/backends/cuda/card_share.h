#pragma once

#include "backends/cuda/device_weights.h"

namespace planish::cuda {

/// One model's part of the card. Besides its weights it is promised room for work and for its state. That is taken
/// only as it runs, so other models of the process must be kept from it.
class CardShare {
 public:
  /// `limit` is 0 for none.
  CardShare(const Gpu& gpu, const DeviceWeights& weights, uint64_t limit);
  CardShare(const CardShare&) = delete;
  CardShare& operator=(const CardShare&) = delete;
  ~CardShare();

  /// For further weights and state.
  uint64_t room() const;
  void promise_state(uint64_t bytes);

 private:
  uint64_t usable(uint64_t of_card) const { return limit_ ? std::min(limit_, of_card) : of_card; }

  const Gpu& gpu_;
  const DeviceWeights& weights_;
  uint64_t limit_;
  uint64_t state_bytes_ = 0;
};

}  // namespace planish::cuda
