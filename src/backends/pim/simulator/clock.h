#pragma once

#include <span>
#include <unordered_map>

#include "backends/pim/hardware.h"
#include "backends/pim/simulator/commands.h"

namespace planish::pim {

struct Cost {
  int64_t cycles = 0;
  double picojoules = 0;

  Cost& operator+=(const Cost& other) {
    cycles += other.cycles;
    picojoules += other.picojoules;
    return *this;
  }
  friend Cost operator+(Cost a, const Cost& b) { return a += b; }
};

/// Times lists of requests. Channels that get the same list take the same time, so one is simulated.
class Clock {
 public:
  explicit Clock(const Hardware& device) : device_(device) {}

  /// A list may start anywhere between two refreshes, so this is the mean over such starts. Each trace is checked.
  Cost time(std::span<const Request> requests, int channels);
  /// Plain reads and then writes, spread over all channels and banks.
  Cost time_traffic(int64_t bytes_read, int64_t bytes_written);
  int64_t checked_commands() const { return checked_commands_; }

 private:
  int64_t checked_cycles(std::span<const Request> requests, double phase);
  int64_t traffic_cycles(int64_t reads, int64_t writes);

  const Hardware& device_;
  std::unordered_map<std::string, int64_t> known_;
  int64_t checked_commands_ = 0;
};

}  // namespace planish::pim
