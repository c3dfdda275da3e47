#pragma once

#include <cstdint>
#include <string>

#include "base/file.h"

namespace planish::pim {

/// The FP16 numbers in a column, and so in a burst and in a vector register.
inline constexpr int kLanes = 16;
inline constexpr int kBurstBytes = 2 * kLanes;
inline constexpr int kInstructionsInBurst = kBurstBytes / 4;

/// In cycles, under JEDEC's names. _S is between bank groups, and _L within one.
struct Timing {
  int RL = 20, WL = 8, burst = 2;
  int tCCD_S = 2, tCCD_L = 4, tRTRS = 1;
  int tRCD_read = 14, tRCD_write = 10;
  int tRAS = 33, tRP = 14, tRC = 47;
  int tRRD_S = 4, tRRD_L = 6, tFAW = 16;
  int tWR = 16, tWTR_S = 4, tWTR_L = 9, tRTP = 5;
  int tREFI = 3900, tRFC = 350;
  /// The pause between the commands before a fence and those after it.
  int fence = 0;

  int read_to_write() const { return RL + burst + tRTRS - WL; }
  int write_to_read(bool in_one_group) const { return WL + burst + (in_one_group ? tWTR_L : tWTR_S); }
  int write_to_precharge() const { return WL + burst + tWR; }
  bool operator==(const Timing&) const = default;
};

/// A device and its host, as a device file describes them. The defaults are HBM-PIM's.
struct Hardware {
  std::string name = "HBM-PIM";
  int channels = 64;
  int bank_groups = 4;
  int banks_per_group = 4;
  int rows = 16384;
  int columns = 32;
  /// Of each of GRF_A, GRF_B, SRF_M and SRF_A.
  int registers = 8;
  /// That the CRF holds.
  int instructions = 32;
  /// How many commands ahead the controller can open a row.
  int queue = 64;
  double cycle_ns = 1;
  Timing timing;
  double picojoules_to_host = 3.59;  ///< For a bit, as is the next.
  double picojoules_to_unit = 0.55;
  int host_operations_per_cycle = 16384;
  /// A launch of the host's that touches no weights, and no more than this, finds it in its cache.
  int host_cached_bytes = 65536;
  int host_shortest_launch = 32;

  int banks() const { return bank_groups * banks_per_group; }
  /// Unit u lies between the banks 2u and 2u + 1.
  int units() const { return banks() / 2; }
  uint64_t bytes() const { return uint64_t{kBurstBytes} * columns * rows * banks() * channels; }

  // The last rows are no memory. Opening and closing one of the first two switches the mode.
  int all_bank_row() const { return rows - 3; }
  int single_bank_row() const { return rows - 2; }
  int register_row() const { return rows - 1; }
  int data_rows() const { return all_bank_row(); }

  // The columns of the register row.
  static constexpr int kModeColumn = 0;
  static constexpr int kMultiplierColumn = 1;
  static constexpr int kAddendColumn = 2;
  static constexpr int kVectorColumn = 3;  ///< GRF_A, and then GRF_B
  int program_column() const { return kVectorColumn + 2 * registers; }

  bool operator==(const Hardware&) const = default;
};

/// A JSON object with the keys that differ from the defaults. Throws for a device that cannot work.
Hardware read_hardware(const Path& file);

}  // namespace planish::pim
