#pragma once

#include "backends/pim/hardware.h"
#include "backends/pim/simulator/commands.h"
#include "base/dtype.h"

namespace planish::pim {

/// Requests for neighbouring columns, in any order, after a fence.
struct Sweep {
  Request first;
  int count = 1;
};

/// One launch, as the host drives it. Its first `channels` channels get the same requests, each with its own bursts.
struct Script {
  /// In single-bank mode. Each of their columns stands for a burst to or from every unit's bank of that parity.
  std::vector<Sweep> upload, read_back;
  /// From single-bank mode and back to it.
  std::vector<Sweep> kernel;
  std::vector<Half> common_bursts;
  int own_bursts = 0;
  int channels = 0;
  /// What the host adds up afterwards.
  int64_t partial_sums = 0;
  /// From the last row of data down.
  int scratch_rows = 0;
};

std::vector<Request> kernel_requests(const Script& script);
std::vector<Request> transfer_requests(const Hardware& device, const std::vector<Sweep>& sweeps);

}  // namespace planish::pim
