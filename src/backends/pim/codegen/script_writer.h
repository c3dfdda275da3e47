#pragma once

#include <span>

#include "backends/pim/codegen/routine.h"
#include "backends/pim/simulator/script.h"

namespace planish::pim {

/// It fills a row of the even banks, then one of the odd banks, and so on. So the next row opens while one is in use.
struct Tape {
  int first_row = 0;

  static int64_t rows_for(const Hardware& device, int64_t columns);
  Request at(const Hardware& device, int64_t column) const;
};

/// Puts several microkernels into one launch, between one pair of mode switches.
class ScriptWriter {
 public:
  explicit ScriptWriter(const Hardware& device);

  /// It lasts for this launch.
  Tape scratch(int64_t columns);
  // Each gives the first of the bursts that it takes. Those of a transfer go by column and then by unit.
  int upload(const Tape& tape, int64_t column, int count);
  int run(const Microkernel& kernel, std::span<const Tape> tapes, int channels);
  int read_back(const Tape& tape, int64_t column, int count);
  void count_partial_sums(int64_t count) { script_.partial_sums += count; }

  Script finish();

 private:
  struct Walk;

  int take_bursts(int count) { return std::exchange(script_.own_bursts, script_.own_bursts + count); }
  int transfer(std::vector<Sweep>& sweeps, Request first, int count);
  void write_common(int column, std::span<const uint32_t> words);
  void write_steps(Walk& walk, const std::vector<Step>& steps, bool is_first_iteration);

  const Hardware& device_;
  Script script_;
};

}  // namespace planish::pim
