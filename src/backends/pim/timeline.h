#pragma once

#include <map>

#include "backends/pim/simulator/simulator.h"
#include "compiler/backend.h"
#include "planish/pim.h"

namespace planish::pim {

/// What a launch asks of the host, with floats counted as FP16.
struct HostWork {
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  double operations = 0;
  /// A model's weights are too many to stay in a cache, however small one layer is.
  bool reads_weights = false;
};

/// A layer's part in a launch.
struct Placed {
  std::string_view name;
  std::string_view kernel;
  std::string_view reason;
  HostWork work;
  /// Its share of an offloaded launch is in this proportion.
  double weight = 1;
};

/// The host's stream and the device's, in simulated time. The host starts each launch of the device, and goes on until
/// it needs a result or the memory, which the device has to itself while it works.
class Timeline {
 public:
  static constexpr size_t kMostSpans = 100'000;

  explicit Timeline(Simulator& simulator);

  double estimate_on_host(const HostWork& work) const;
  Cost time_on_host(const HostWork& work);

  /// The host waits for any of them that the device is still making.
  void await(Views operands);
  void run_on_host(const Placed& layer);
  /// The layers share the `launches`, which follow each other.
  void run_on_device(std::span<const Placed> layers, std::span<const LaunchCost* const> launches, double estimate,
                     Views results);
  void count_load(int64_t bytes) { report_.load_cycles += simulator_.clock().time_traffic(0, bytes).cycles; }

  void start_recording() { records_ = true; }
  PimReport report() const;

 private:
  bool is_cached(const HostWork& work) const;
  double arithmetic_cycles(const HostWork& work) const;
  void count(const Placed& layer, bool is_offloaded, const Cost& cost, const Cost& on_host);
  void record(std::string_view name, std::string_view layer, bool is_offloaded, int64_t& now, int64_t cycles);

  Simulator& simulator_;
  PimReport report_;
  std::unordered_map<std::string, size_t> layer_places_;
  /// The device's results that the host has not waited for, and when each is there.
  std::vector<std::pair<const void*, int64_t>> pending_;
  int64_t host_time_ = 0;
  int64_t device_time_ = 0;
  bool records_ = false;
};

}  // namespace planish::pim
