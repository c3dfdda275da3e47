#pragma once

#include <unordered_map>

#include "backends/pim/hardware.h"
#include "backends/pim/simulator/commands.h"
#include "backends/pim/simulator/instruction.h"
#include "base/dtype.h"

namespace planish::pim {

/// The contents of one channel's banks and of its units' registers.
class Channel {
 public:
  explicit Channel(const Hardware& device);

  /// `burst` is the datum on the bus, if the request has one.
  void execute(const Request& request, Half* burst);
  /// One column of all even or all odd banks, unit by unit. A row takes memory from its first use on, and starts as 0.
  Half* cells(int parity, int row, int column);

 private:
  enum class Mode : uint8_t { single_bank, all_bank, computing };

  void write_register(int column, const Half* burst);
  /// Passes JUMP and EXIT.
  void advance_to(size_t place);
  void trigger(const Request& request);
  float* vector_register(const Operand& operand, int offset);
  /// `room` is used for what is not a vector register.
  const float* read_operand(const Operand& operand, int offset, const Request& request, std::vector<float>& room);

  const Hardware& device_;
  int width_;  // the lanes of all units, which work in lockstep
  Mode mode_ = Mode::single_bank;
  std::unordered_map<int, std::vector<Half>> rows_;  // the even banks' and the odd ones' in turn
  std::vector<float> vectors_;
  std::vector<float> scalars_;
  std::vector<Instruction> program_;
  std::vector<int> jumps_taken_;
  size_t next_ = 0;
  std::vector<float> first_, second_;
};

}  // namespace planish::pim
