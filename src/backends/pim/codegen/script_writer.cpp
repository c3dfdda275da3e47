#include "backends/pim/codegen/script_writer.h"

#include <ranges>

#include "base/tensor.h"

namespace planish::pim {

int64_t Tape::rows_for(const Hardware& device, int64_t columns) {
  return ceil_div(columns, int64_t{2} * device.columns);
}

Request Tape::at(const Hardware& device, int64_t column) const {
  const int64_t visit = column / device.columns;
  return {.bank = static_cast<uint8_t>(visit % 2),
          .row = static_cast<int32_t>(first_row + visit / 2),
          .column = static_cast<int32_t>(column % device.columns)};
}

struct ScriptWriter::Walk {
  const Microkernel& kernel;
  std::span<const Tape> tapes;
  std::vector<int64_t> next_columns;
  /// An instruction that needs no bank is triggered through the row that is open.
  Request last_slot;
};

ScriptWriter::ScriptWriter(const Hardware& device) : device_(device) {
  script_.kernel.push_back({{.kind = Request::Kind::switch_mode, .row = device.all_bank_row()}});
}

Tape ScriptWriter::scratch(int64_t columns) {
  script_.scratch_rows += static_cast<int>(Tape::rows_for(device_, columns));
  return {device_.data_rows() - script_.scratch_rows};
}

int ScriptWriter::transfer(std::vector<Sweep>& sweeps, Request first, int count) {
  first.data = Request::Data::own;
  first.burst = take_bursts(count * device_.units());
  return sweeps.emplace_back(Sweep{first, count}).first.burst;
}

int ScriptWriter::upload(const Tape& tape, int64_t column, int count) {
  Request first = tape.at(device_, column);
  first.kind = Request::Kind::write;
  return transfer(script_.upload, first, count);
}

int ScriptWriter::read_back(const Tape& tape, int64_t column, int count) {
  return transfer(script_.read_back, tape.at(device_, column), count);
}

void ScriptWriter::write_common(int column, std::span<const uint32_t> words) {
  std::vector<Half>& bursts = script_.common_bursts;
  const auto first = static_cast<int>(bursts.size() / kLanes);
  for (const uint32_t word : words)
    for (const int shift : {0, 16}) bursts.emplace_back().bits = static_cast<uint16_t>(word >> shift);
  bursts.resize(round_up(std::ssize(bursts), kLanes));
  script_.kernel.push_back(
      {{Request::Kind::write, true, Request::Data::common, 0, device_.register_row(), column, first},
       static_cast<int>(bursts.size() / kLanes) - first});
}

void ScriptWriter::write_steps(Walk& walk, const std::vector<Step>& steps, bool is_first_iteration) {
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::loop) {
      for (int iteration = 0; iteration < step.count; ++iteration) {
        if (step.rewinds) walk.next_columns[*step.rewinds] = 0;
        write_steps(walk, step.body, iteration == 0);
      }
    } else if (step.kind == Step::Kind::run) {
      for (const Location& location : {step.result, step.a, step.b}) {
        if (location.kind != Location::Kind::tape) continue;
        walk.last_slot = walk.tapes[location.number].at(device_, walk.next_columns[location.number]);
        walk.next_columns[location.number] += walk.kernel.routine.width;
      }
      Sweep& sweep = script_.kernel.emplace_back(Sweep{walk.last_slot, step.count});
      if (step.result.kind == Location::Kind::tape) sweep.first.kind = Request::Kind::write;
    } else if (!(step.skips_first && is_first_iteration)) {
      const int column = step.result.kind == Location::Kind::vector
                             ? Hardware::kVectorColumn + walk.kernel.homes[step.result.number]
                         : step.result.kind == Location::Kind::multipliers ? Hardware::kMultiplierColumn
                                                                           : Hardware::kAddendColumn;
      script_.kernel.push_back(
          {{Request::Kind::write, true, Request::Data::own, 0, device_.register_row(), column, take_bursts(step.count)},
           step.count});
    }
  }
}

int ScriptWriter::run(const Microkernel& kernel, std::span<const Tape> tapes, int channels) {
  script_.channels = std::max(script_.channels, channels);
  std::vector<uint32_t> words(kernel.program.size());
  std::ranges::transform(kernel.program, words.begin(), &Instruction::encoded);
  write_common(device_.program_column(), words);
  write_common(Hardware::kModeColumn, std::array{1U});
  const int first_burst = script_.own_bursts;
  Walk walk{kernel, tapes, std::vector<int64_t>(tapes.size())};
  write_steps(walk, kernel.routine.steps, true);
  return first_burst;
}

Script ScriptWriter::finish() {
  write_common(Hardware::kModeColumn, std::array{0U});
  // Either parity reaches the registers. They take the one that leaves the next data's row free to open meanwhile.
  const auto is_data = [&](const Sweep& sweep) { return sweep.first.row < device_.data_rows(); };
  const auto backwards = std::views::reverse(script_.kernel);
  const auto last = std::ranges::find_if(backwards, is_data);
  uint8_t parity = last == backwards.end() ? 0 : last->first.bank;
  for (Sweep& sweep : backwards) {
    if (is_data(sweep)) parity = sweep.first.bank;
    if (sweep.first.row == device_.register_row()) sweep.first.bank = 1 - parity;
  }
  script_.kernel.push_back({{.kind = Request::Kind::switch_mode, .row = device_.single_bank_row()}});
  return std::move(script_);
}

}  // namespace planish::pim
