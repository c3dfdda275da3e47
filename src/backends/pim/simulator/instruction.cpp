#include "backends/pim/simulator/instruction.h"

#include <array>
#include <bit>

#include "base/error.h"

// From the lowest bit: the opcode (4). Then for JUMP its distance (8) and repeats (20), and for the others ReLU (1),
// log2 of the width (3) and three operands, each a place (3), an index (4) and whether it is aligned (1).

namespace planish::pim {
namespace {

using Place = Operand::Place;

bool is_vector_register(const Operand& operand) {
  return operand.place == Place::grf_a || operand.place == Place::grf_b;
}
bool is_vector(const Operand& operand) { return is_vector_register(operand) || operand.place == Place::bank; }

bool has_legal_operands(const Instruction& instruction) {
  const auto& [opcode, result, a, b, has_relu, width, distance, repeats] = instruction;
  const bool computes = is_vector_register(result) && is_vector(a) && (a.place != Place::bank || b.place != a.place);
  if (has_relu && opcode != Opcode::mov) return false;
  switch (opcode) {
    case Opcode::jump:
      return distance > 0 && distance < 256 && repeats > 0 && repeats <= Instruction::kMostRepeats;
    case Opcode::fill:
      return is_vector_register(result) && a.place == Place::bank;
    case Opcode::mov:
      return is_vector(result) && is_vector(a) && (a.place != Place::bank || result.place != a.place);
    case Opcode::add:
      return computes && (is_vector(b) || b.place == Place::srf_a);
    case Opcode::mul:
      return computes && (is_vector(b) || b.place == Place::srf_m);
    case Opcode::mac:
      return computes && result.place == Place::grf_b && (is_vector(b) || b.place == Place::srf_m);
    case Opcode::mad:
      return computes && b.place == Place::srf_m;
    default:
      return true;
  }
}

uint32_t bits_of(const Operand& operand) {
  PLANISH_CHECK(operand.index >= 0 && operand.index < 16);
  return static_cast<uint32_t>(operand.place) | operand.index << 3 | (operand.is_aligned ? 128 : 0);
}

Operand operand_in(uint32_t bits) {
  return {static_cast<Place>(bits & 7), static_cast<int>(bits >> 3 & 15), (bits & 128) != 0};
}

std::string operand_text(const Operand& operand, int width) {
  static constexpr std::array kNames{"", "BANK", "GRF_A", "GRF_B", "SRF_M", "SRF_A"};
  const char* name = kNames.at(static_cast<size_t>(operand.place));
  if (operand.place == Place::bank) return name;
  if (!operand.is_aligned) return fmt::format("{}[{}]", name, operand.index);
  return fmt::format("{}[{}col % {}]", name, operand.index ? fmt::format("{} + ", operand.index) : "", width);
}

}  // namespace

uint32_t Instruction::encoded() const {
  PLANISH_CHECK(has_legal_operands(*this));
  const auto word = static_cast<uint32_t>(opcode);
  if (opcode == Opcode::jump) return word | distance << 4 | static_cast<uint32_t>(repeats) << 12;
  return word | (has_relu ? 16 : 0) | std::countr_zero(static_cast<unsigned>(width)) << 5 | bits_of(result) << 8 |
         bits_of(a) << 16 | bits_of(b) << 24;
}

Instruction Instruction::decoded(uint32_t word) {
  const auto opcode = static_cast<Opcode>(word & 15);
  if (opcode == Opcode::jump)
    return {.opcode = opcode, .distance = static_cast<int>(word >> 4 & 255), .repeats = static_cast<int>(word >> 12)};
  return {opcode,           operand_in(word >> 8), operand_in(word >> 16), operand_in(word >> 24),
          (word & 16) != 0, 1 << (word >> 5 & 7)};
}

std::string Instruction::text() const {
  static constexpr std::array kNames{"NOP", "JUMP", "EXIT", "FILL", "MOV", "ADD", "MUL", "MAC", "MAD"};
  std::string text = kNames.at(static_cast<size_t>(opcode));
  if (opcode == Opcode::jump) return fmt::format("{} -{}, {} more times", text, distance, repeats);
  if (has_relu) text += ".RELU";
  const Operand addend{opcode == Opcode::mad ? Place::srf_a : Place::none, b.index, b.is_aligned};
  for (const char* separator = " "; const Operand& operand : {result, a, b, addend})
    if (operand.place != Place::none) text += std::exchange(separator, ", ") + operand_text(operand, width);
  return text;
}

}  // namespace planish::pim
