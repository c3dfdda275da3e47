#include "backends/cuda/card_share.h"

#include <set>

namespace planish::cuda {
namespace {

struct AllShares {
  std::mutex mutex;
  std::set<const CardShare*> members;
};

AllShares& all_shares() {
  static auto* const all = new AllShares;  // a model may outlast the statics
  return *all;
}

/// For activations, expanded weights and the libraries' own needs.
uint64_t work_bytes(uint64_t usable) { return std::min(usable / 4, uint64_t{3} << 30); }

uint64_t less(uint64_t bytes, uint64_t taken) { return bytes - std::min(bytes, taken); }

}  // namespace

CardShare::CardShare(const Gpu& gpu, const DeviceWeights& weights, uint64_t limit)
    : gpu_(gpu), weights_(weights), limit_(limit) {
  const std::lock_guard lock(all_shares().mutex);
  all_shares().members.insert(this);
}

CardShare::~CardShare() {
  const std::lock_guard lock(all_shares().mutex);
  all_shares().members.erase(this);
}

void CardShare::promise_state(uint64_t bytes) {
  const std::lock_guard lock(all_shares().mutex);
  state_bytes_ = bytes;
}

uint64_t CardShare::room() const {
  const std::lock_guard lock(all_shares().mutex);
  const uint64_t allocated = gpu_.allocated_memory();
  const uint64_t of_card = gpu_.free_memory() + allocated;
  const uint64_t own_work = work_bytes(usable(of_card));
  uint64_t weights = 0;
  uint64_t promised = own_work;
  for (const CardShare* share : all_shares().members) {
    const uint64_t held = share->weights_.bytes_held();
    weights += held;
    if (share != this && held > 0) promised += work_bytes(share->usable(of_card)) + share->state_bytes_;
  }
  return std::min(less(of_card, std::max(allocated, weights + promised)),
                  less(usable(of_card), weights_.bytes_held() + own_work));
}

}  // namespace planish::cuda
