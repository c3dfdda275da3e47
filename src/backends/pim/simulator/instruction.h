#pragma once

#include <cstdint>
#include <string>

namespace planish::pim {

enum class Opcode : uint8_t { nop, jump, exit, fill, mov, add, mul, mac, mad };

struct Operand {
  /// `bank` is the column that the triggering command names.
  enum class Place : uint8_t { none, bank, grf_a, grf_b, srf_m, srf_a };

  Place place = Place::none;
  int index = 0;
  /// The command's column, modulo the instruction's width, is added to the index.
  bool is_aligned = false;

  bool operator==(const Operand&) const = default;
};

/// FILL and MOV copy `a`. MAC adds a * b to the result. MAD gives a * b plus the SRF_A of b's index. JUMP and EXIT take
/// no command; each other instruction takes one.
struct Instruction {
  static constexpr int kMostRepeats = (1 << 20) - 1;

  Opcode opcode = Opcode::nop;
  Operand result, a, b;
  bool has_relu = false;
  /// A power of two.
  int width = 1;
  /// JUMP goes back so far, so many times, and is then passed and starts counting anew.
  int distance = 0;
  int repeats = 0;

  /// Throws for operands that the opcode cannot have.
  uint32_t encoded() const;
  static Instruction decoded(uint32_t word);
  std::string text() const;
  bool operator==(const Instruction&) const = default;
};

}  // namespace planish::pim
