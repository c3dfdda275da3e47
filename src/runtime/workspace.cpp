#include "runtime/workspace.h"

#include <algorithm>

namespace planish {

Workspace::Workspace(Device* device)
    : queue_(device ? device->make_queue() : nullptr), values_{make_arena(false), make_arena(true)}, scratch_(1) {}

Arena Workspace::make_arena(bool on_device) const {
  // What cuBLAS and its kin do best with.
  constexpr size_t kDeviceAlignment = 256;
  if (!queue_) return {};
  if (on_device)
    return {[queue = queue()](size_t bytes) { return queue->allocate(bytes, Queue::Memory::device); },
            kDeviceAlignment};
  return {[queue = queue()](size_t bytes) {
            require_memory(bytes);
            return queue->allocate(bytes, Queue::Memory::pinned);
          },
          kCacheLine};
}

Arena& Workspace::scratch(Stream stream) {
  const size_t index = std::max(lane_of(stream) + 1, 0);
  while (scratch_.size() <= index) scratch_.push_back(make_arena(true));
  return scratch_[index];
}

}  // namespace planish
