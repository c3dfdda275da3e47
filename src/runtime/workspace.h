#pragma once

#include <array>
#include <vector>

#include "base/memory.h"
#include "compiler/device.h"

namespace planish {

/// The memory and the streams that Programs run in. Executors that take turns may share one.
class Workspace {
 public:
  /// `device` may be null.
  explicit Workspace(Device* device);

  /// Null without a device.
  Queue* queue() const { return queue_.get(); }
  /// With a device, the host's are pinned, so that they can travel while it computes.
  Arena make_arena(bool on_device) const;
  Arena& values(bool on_device) { return values_[on_device]; }
  /// Kernels on one stream share it.
  Arena& scratch(Stream stream);

 private:
  std::unique_ptr<Queue> queue_;  // before all that holds its memory
  std::array<Arena, 2> values_;
  std::vector<Arena> scratch_;  // the host's, and then each lane's
};

}  // namespace planish
