#include "backends/pim/simulator/checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>

namespace planish::pim {
namespace {

using Event = Command::Kind;
constexpr size_t kEventKinds = 6;
constexpr int64_t kNever = INT64_MIN / 2;

/// A `later` command keeps `cycles` from each `earlier` one within reach.
struct Distance {
  enum Reach : uint8_t { bank, group, channel };

  const char* name;
  Event earlier;
  Event later;
  Reach reach;
  int cycles;
};

std::vector<Distance> distances_of(const Timing& t) {
  using enum Command::Kind;
  using enum Distance::Reach;
  const int write_end = t.WL + t.burst;
  return {{"tRCD_read", activate, read, bank, t.tRCD_read},
          {"tRCD_write", activate, write, bank, t.tRCD_write},
          {"tRAS", activate, precharge, bank, t.tRAS},
          {"tRP", precharge, activate, bank, t.tRP},
          {"tRC", activate, activate, bank, t.tRC},
          {"tRRD_S", activate, activate, channel, t.tRRD_S},
          {"tRRD_L", activate, activate, group, t.tRRD_L},
          {"tRTP", read, precharge, bank, t.tRTP},
          {"tWR", write, precharge, bank, write_end + t.tWR},
          {"tCCD_S", read, read, channel, t.tCCD_S},
          {"tCCD_S", write, write, channel, t.tCCD_S},
          {"tCCD_L", read, read, group, t.tCCD_L},
          {"tCCD_L", write, write, group, t.tCCD_L},
          {"tCCD_L", read, write, group, t.tCCD_L},
          {"tCCD_L", write, read, group, t.tCCD_L},
          {"tWTR_S", write, read, channel, write_end + t.tWTR_S},
          {"tWTR_L", write, read, group, write_end + t.tWTR_L},
          {"tRTRS", read, write, channel, t.RL + t.burst + t.tRTRS - t.WL},
          {"tRP", precharge, refresh, channel, t.tRP},
          {"tRC", activate, refresh, channel, t.tRC},
          {"tRFC", refresh, activate, channel, t.tRFC},
          {"tRFC", refresh, refresh, channel, t.tRFC}};
}

class Checker {
 public:
  explicit Checker(const Hardware& device)
      : device_(device), distances_(distances_of(device.timing)), open_rows_(device.banks()) {
    for (std::vector<int64_t>& by_place : last_) by_place.assign(device.banks() + device.bank_groups + 1, kNever);
  }

  /// Null if it is in order.
  const char* check(const Command& command) {
    if (command.cycle < now_) return "the order of time";
    now_ = command.cycle;
    if (command.bank >= device_.banks() || command.row < 0 || command.row >= device_.rows) return "the address range";
    const bool is_column = command.kind == Event::read || command.kind == Event::write;
    if (std::exchange(bus_used_[is_column], now_) == now_) return "one command a cycle on each bus";
    // A refresh may be put off until the next is due, and the first is due within one interval.
    if (refreshes_ + 1 < now_ / device_.timing.tREFI) return "tREFI";
    find_banks(command);
    if (const char* fault = check_rows(command)) return fault;
    if (const char* fault = check_distances(command.kind == Event::precharge_all ? Event::precharge : command.kind))
      return fault;
    return change_state(command);
  }

  const char* check_end(int64_t end) const {
    if (is_all_bank_ || std::ranges::count(open_rows_, std::optional<int>()) < device_.banks()) return "ending at rest";
    const auto has_passed = [&](Event event, int cycles) {
      return last_of(event, Distance::channel, 0) + cycles <= end;
    };
    const Timing& t = device_.timing;
    const bool is_over = has_passed(Event::read, t.RL + t.burst) && has_passed(Event::precharge, t.tRP) &&
                         has_passed(Event::activate, t.tRC) && has_passed(Event::refresh, t.tRFC);
    return is_over ? nullptr : "counting all its cycles";
  }

 private:
  size_t place_of(Distance::Reach reach, int bank) const {
    if (reach == Distance::bank) return bank;
    return device_.banks() + (reach == Distance::group ? bank / device_.banks_per_group : device_.bank_groups);
  }
  int64_t last_of(Event event, Distance::Reach reach, int bank) const {
    return last_[static_cast<size_t>(event)][place_of(reach, bank)];
  }

  void find_banks(const Command& command) {
    reached_.clear();
    const bool reaches_all = command.kind == Event::precharge_all || command.kind == Event::refresh;
    if (!reaches_all && !is_all_bank_) return reached_.push_back(command.bank);
    for (int bank = 0; bank < device_.banks(); ++bank)
      if (reaches_all || bank % 2 == command.bank % 2) reached_.push_back(bank);
  }

  const char* check_rows(const Command& command) const {
    const bool is_switch = command.row == device_.all_bank_row() || command.row == device_.single_bank_row();
    if (command.kind == Event::activate && is_switch &&
        std::ranges::count(open_rows_, std::optional<int>()) < device_.banks())
      return "closing all rows before a switch of mode";
    for (const int bank : reached_) {
      const std::optional<int>& row = open_rows_[bank];
      if ((command.kind == Event::activate || command.kind == Event::refresh) && row) return "closing a row first";
      if ((command.kind == Event::read || command.kind == Event::write) && row != command.row)
        return "opening a row first";
    }
    return nullptr;
  }

  const char* check_distances(Event event) {
    for (const Distance& rule : distances_) {
      if (rule.later != event) continue;
      for (const int bank : reached_)
        if (now_ < last_of(rule.earlier, rule.reach, bank) + rule.cycles) return rule.name;
    }
    for (const int bank : reached_)
      for (const Distance::Reach reach : {Distance::bank, Distance::group, Distance::channel})
        last_[static_cast<size_t>(event)][place_of(reach, bank)] = now_;
    return nullptr;
  }

  const char* change_state(const Command& command) {
    refreshes_ += command.kind == Event::refresh;
    if (command.kind == Event::activate) {
      for (const int bank : reached_) open_rows_[bank] = command.row;
      activations_.push_front(now_);
      activations_.resize(std::min<size_t>(activations_.size(), 5));
      if (activations_.size() == 5 && now_ - activations_.back() < device_.timing.tFAW) return "tFAW";
    } else if (command.kind == Event::precharge || command.kind == Event::precharge_all) {
      for (const int bank : reached_) {
        if (open_rows_[bank] == device_.all_bank_row()) is_all_bank_ = true;
        if (open_rows_[bank] == device_.single_bank_row()) is_all_bank_ = false;
        open_rows_[bank].reset();
      }
    }
    return nullptr;
  }

  const Hardware& device_;
  std::vector<Distance> distances_;
  std::vector<std::optional<int>> open_rows_;
  std::array<std::vector<int64_t>, kEventKinds> last_;  // by bank, then by group, and then for the channel
  std::array<int64_t, 2> bus_used_{kNever, kNever};
  std::deque<int64_t> activations_;
  std::vector<int> reached_;
  int64_t now_ = 0;
  int64_t refreshes_ = 0;
  bool is_all_bank_ = false;
};

}  // namespace

std::optional<std::string> first_violation(const Hardware& device, const Trace& trace) {
  Checker checker(device);
  for (const Command& command : trace.commands)
    if (const char* rule = checker.check(command)) return fmt::format("{} at cycle {}", rule, command.cycle);
  if (const char* rule = checker.check_end(trace.cycles)) return rule;
  return std::nullopt;
}

}  // namespace planish::pim
