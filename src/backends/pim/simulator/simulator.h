#pragma once

#include <functional>

#include "backends/pim/simulator/channel.h"
#include "backends/pim/simulator/clock.h"
#include "backends/pim/simulator/script.h"
#include "base/thread_pool.h"

namespace planish::pim {

struct LaunchCost {
  Cost upload, kernel, read_back, final_sums;

  Cost total() const { return upload + kernel + read_back + final_sums; }
};

/// A Script as the simulator runs it. Its results and its cycles come from the same requests.
struct PreparedScript {
  Script script;
  std::vector<Request> requests;
  LaunchCost cost;
};

/// The whole device.
class Simulator {
 public:
  explicit Simulator(Hardware device);
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;

  const Hardware& device() const { return device_; }
  Clock& clock() { return clock_; }
  Channel& channel(int index) { return channels_[index]; }
  /// The first of that many rows, in every bank. Throws if the device is full.
  int reserve_rows(int count);

  PreparedScript prepare(Script script);
  /// `fill(channel, bursts)` gives a channel's own bursts, on any thread. `take` gets them afterwards, channel by
  /// channel.
  using Bursts = std::function<void(int channel, Half* bursts)>;
  void run(const PreparedScript& prepared, ThreadPool& threads, const Bursts& fill, const Bursts& take);

 private:
  void check_room(int rows, int scratch_rows) const;

  Hardware device_;
  Clock clock_;
  std::vector<Channel> channels_;
  std::vector<Half> bursts_;
  int reserved_rows_ = 0;
  int scratch_rows_ = 0;
};

}  // namespace planish::pim
