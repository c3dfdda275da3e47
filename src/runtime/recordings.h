#pragma once

#include <map>
#include <vector>

#include "compiler/device.h"

namespace planish {

/// Replays a segment's launches as one where a run is like two before it, as each step of decoding is.
class Recordings {
 public:
  /// Shorter segments gain nothing.
  static constexpr size_t kFewestLaunches = 4;

  /// `situation` has all that the launches depend on: the segment, the sizes, and the addresses.
  void run(Queue& queue, const std::vector<int64_t>& situation, const std::function<void()>& launch) {
    const auto found = by_situation_.find(situation);
    if (found == by_situation_.end()) {
      if (by_situation_.size() == kMostSituations) by_situation_.clear();
      launch();  // this one may allocate
      by_situation_.emplace(situation, nullptr);
      return;
    }
    if (!found->second) found->second = queue.record(launch);
    queue.replay(*found->second);
  }

 private:
  static constexpr size_t kMostSituations = 128;

  std::map<std::vector<int64_t>, std::unique_ptr<Queue::Recording>> by_situation_;
};

}  // namespace planish
