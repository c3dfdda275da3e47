#pragma once

#include <optional>
#include <vector>

#include "backends/pim/hardware.h"
#include "backends/pim/simulator/instruction.h"

// The low-level IR. One Routine gives both the units' program and the host's commands, so the two cannot fall out of
// step.

namespace planish::pim {

/// A *tape* is a run of columns that a routine goes through once, in *slots* of its width. A vector is as many virtual
/// registers, and so are the multipliers and the addends, which are scalars.
struct Location {
  enum class Kind : uint8_t { none, tape, vector, multipliers, addends };
  static constexpr int kEach = -1;

  Kind kind = Kind::none;
  /// Which tape or vector.
  int number = 0;
  /// One of its registers, or for each command the one that its column picks.
  int element = kEach;
};

struct Step {
  enum class Kind : uint8_t {
    /// An instruction, for `count` commands in any order. It takes the next slot of its tape, if it names one.
    run,
    /// The host writes its next `count` bursts to `result`, in all units.
    feed,
    loop
  };

  Kind kind = Kind::run;
  int count = 1;
  Opcode opcode = Opcode::nop;
  Location result, a, b;
  bool has_relu = false;
  /// For a feed that was moved in front of its loop for the first iteration.
  bool skips_first = false;
  /// The tape that each iteration starts anew.
  std::optional<int> rewinds;
  std::vector<Step> body;

  static Step run(int count, Opcode opcode, Location result, Location a, Location b = {}, bool has_relu = false) {
    return {Kind::run, count, opcode, result, a, b, has_relu};
  }
  static Step feed(int bursts, Location result, bool skips_first = false) {
    return {.kind = Kind::feed, .count = bursts, .result = result, .skips_first = skips_first};
  }
  static Step loop(int count, std::vector<Step> body, std::optional<int> rewinds = {}) {
    return {.kind = Kind::loop, .count = count, .rewinds = rewinds, .body = std::move(body)};
  }
};

struct Routine {
  /// A power of two, up to the registers in a file.
  int width = 1;
  std::vector<Step> steps;
};

struct Microkernel {
  Routine routine;
  /// For each vector, its first register: in GRF_A, and counting on into GRF_B.
  std::vector<int> homes;
  std::vector<Instruction> program;

  /// The program, with the host's part beside it.
  std::string listing;
};

/// Allocates registers and writes the loops. Nothing if the units have too few registers or instructions.
std::optional<Microkernel> assemble(const Hardware& device, Routine routine);

}  // namespace planish::pim
