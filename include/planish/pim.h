#pragma once

#include <cstdint>
#include <string>
#include <vector>

// All of these figures are simulated. Energy counts only the moving of data.

namespace planish {

/// For the back end "pim".
struct PimOptions {
  /// A device file; empty for HBM-PIM.
  std::string device;
  /// "auto" offloads what gains by it, and "all" whatever can be. "unsplit" is "all", with every sum kept in one unit.
  std::string offload = "auto";
  /// "cpu" or "cuda": what computes the rest. No figure depends on the real host's speed.
  std::string host = "cpu";

  bool operator==(const PimOptions&) const = default;
};

/// The calls of one layer that ran on one side for one reason.
struct PimLayer {
  std::string name;  ///< A weight that it reads, or the value that it makes.
  std::string kernel;
  bool is_offloaded = false;
  std::string reason;
  int64_t calls = 0;
  int64_t cycles = 0;
  int64_t host_only_cycles = 0;
  double picojoules = 0;
  double host_only_picojoules = 0;
};

struct PimSpan {
  std::string name;
  std::string layer;
  bool is_offloaded = false;
  int64_t start_cycle = 0;
  int64_t cycles = 0;
};

/// Of everything that a model has run.
struct PimReport {
  std::string device;
  double cycle_ns = 0;
  /// Mode switches, programs, input vectors, computing, storing results in the banks, and refresh.
  int64_t kernel_cycles = 0;
  /// Those, with uploads, read-backs and final sums; and what the cost model expected of that.
  int64_t offloaded_cycles = 0;
  int64_t estimated_cycles = 0;
  /// From start to end, with the host's work.
  int64_t total_cycles = 0;
  int64_t host_only_cycles = 0;
  /// Laying out the weights, once. No other figure has it.
  int64_t load_cycles = 0;
  double picojoules = 0;
  double host_only_picojoules = 0;
  /// The DRAM commands that were held against the timing rules.
  int64_t checked_commands = 0;
  /// In the order of their first calls.
  std::vector<PimLayer> layers;
  /// The first 100,000 spans since Model::start_profiling().
  std::vector<PimSpan> timeline;
};

}  // namespace planish
