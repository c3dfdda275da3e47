#include "backends/pim/simulator/channel.h"

#include <algorithm>

#include "backends/pim/simulator/lanes.h"
#include "base/error.h"

namespace planish::pim {

Channel::Channel(const Hardware& device)
    : device_(device),
      width_(device.units() * kLanes),
      scalars_(size_t{2} * kLanes),
      program_(device.instructions),
      jumps_taken_(device.instructions),
      first_(width_),
      second_(width_) {}

Half* Channel::cells(int parity, int row, int column) {
  PLANISH_CHECK(row < device_.data_rows() && column < device_.columns);
  std::vector<Half>& all = rows_[2 * row + parity];
  all.resize(static_cast<size_t>(device_.columns) * width_);
  return &all[static_cast<size_t>(column) * width_];
}

void Channel::execute(const Request& request, Half* burst) {
  if (request.kind == Request::Kind::switch_mode) {
    PLANISH_CHECK(mode_ != Mode::computing);
    vectors_.resize(size_t{2} * device_.registers * width_);  // a channel that never computes needs none
    mode_ = request.row == device_.all_bank_row() ? Mode::all_bank : Mode::single_bank;
  } else if (mode_ == Mode::single_bank) {
    Half* stored = cells(request.bank % 2, request.row, request.column) + ptrdiff_t{kLanes} * (request.bank / 2);
    if (request.kind == Request::Kind::read)
      std::copy_n(stored, kLanes, burst);
    else
      std::copy_n(burst, kLanes, stored);
  } else if (request.row == device_.register_row()) {
    PLANISH_CHECK(request.kind == Request::Kind::write);
    write_register(request.column, burst);
  } else {
    PLANISH_CHECK(mode_ == Mode::computing);
    trigger(request);
  }
}

void Channel::write_register(int column, const Half* burst) {
  if (column == Hardware::kModeColumn) {
    PLANISH_CHECK(mode_ != Mode::computing || next_ == program_.size());
    mode_ = burst->bits ? Mode::computing : Mode::all_bank;
    if (mode_ == Mode::computing) advance_to(0);
  } else if (column < Hardware::kVectorColumn) {
    widen_lanes(burst, &scalars_[column == Hardware::kAddendColumn ? kLanes : 0], kLanes);
  } else if (column < device_.program_column()) {
    float* lanes = &vectors_[static_cast<size_t>(column - Hardware::kVectorColumn) * width_];
    widen_lanes(burst, lanes, kLanes);
    for (int first = kLanes; first < width_; first += kLanes) std::copy_n(lanes, kLanes, lanes + first);
  } else {
    const size_t first = static_cast<size_t>(column - device_.program_column()) * kInstructionsInBurst;
    for (size_t index = 0; index < kInstructionsInBurst; ++index)
      program_.at(first + index) =
          Instruction::decoded(burst[2 * index].bits | uint32_t{burst[2 * index + 1].bits} << 16);
  }
}

void Channel::advance_to(size_t place) {
  while (place < program_.size() && program_[place].opcode == Opcode::jump) {
    const bool repeats = jumps_taken_[place]++ < program_[place].repeats;
    if (!repeats) jumps_taken_[place] = 0;
    place = repeats ? place - program_[place].distance : place + 1;
  }
  next_ = place < program_.size() && program_[place].opcode != Opcode::exit ? place : program_.size();
}

float* Channel::vector_register(const Operand& operand, int offset) {
  const int index = operand.index + (operand.is_aligned ? offset : 0);
  PLANISH_CHECK(index < device_.registers);
  return &vectors_[static_cast<size_t>(index + (operand.place == Operand::Place::grf_b ? device_.registers : 0)) *
                   width_];
}

const float* Channel::read_operand(const Operand& operand, int offset, const Request& request,
                                   std::vector<float>& room) {
  using enum Operand::Place;
  if (operand.place == grf_a || operand.place == grf_b) return vector_register(operand, offset);
  if (operand.place == bank) {
    PLANISH_CHECK(request.kind == Request::Kind::read);
    widen_lanes(cells(request.bank, request.row, request.column), room.data(), width_);
  } else {
    const int index = operand.index + (operand.is_aligned ? offset : 0);
    PLANISH_CHECK(index < device_.registers);
    std::ranges::fill(room, scalars_[index + (operand.place == srf_a ? kLanes : 0)]);
  }
  return room.data();
}

void Channel::trigger(const Request& request) {
  PLANISH_CHECK(next_ < program_.size());
  const Instruction& instruction = program_[next_];
  advance_to(next_ + 1);
  if (instruction.opcode == Opcode::nop) return;
  const int offset = request.column & (instruction.width - 1);
  const bool stores = instruction.result.place == Operand::Place::bank;
  PLANISH_CHECK(stores == (request.kind == Request::Kind::write));
  float* result = stores ? second_.data() : vector_register(instruction.result, offset);
  const float* a = read_operand(instruction.a, offset, request, first_);
  if (instruction.opcode == Opcode::fill || instruction.opcode == Opcode::mov) {
    std::transform(a, a + width_, result, [&](float value) { return instruction.has_relu && value < 0 ? 0 : value; });
    if (stores) narrow_lanes(result, cells(request.bank, request.row, request.column), width_);
    return;
  }
  const float* b = read_operand(instruction.b, offset, request, second_);
  if (instruction.opcode == Opcode::add) return add_lanes(a, b, result, width_);
  if (instruction.opcode == Opcode::mul) return multiply_lanes(a, b, result, width_);
  multiply_lanes(a, b, first_.data(), width_);
  const Operand addend{Operand::Place::srf_a, instruction.b.index, instruction.b.is_aligned};
  add_lanes(first_.data(), instruction.opcode == Opcode::mac ? result : read_operand(addend, offset, request, second_),
            result, width_);
}

}  // namespace planish::pim
