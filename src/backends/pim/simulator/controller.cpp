#include "backends/pim/simulator/controller.h"

#include <algorithm>
#include <array>

namespace planish::pim {
namespace {

constexpr int64_t kLongAgo = -1'000'000'000;

// Rows and columns have a command bus each. In all-bank mode the banks 0 and 1 stand for all of their parity.
class Controller {
 public:
  Controller(const Hardware& device, int64_t first_refresh)
      : device_(device),
        t_(device.timing),
        banks_(device.banks()),
        groups_(device.bank_groups),
        served_(device.queue),
        refresh_due_(first_refresh) {}

  void serve(const Request& request) {
    if (std::max(last_column_, next_row_command_) >= refresh_due_) refresh();
    int64_t& leaver = served_[count_++ % served_.size()];
    if (request.kind == Request::Kind::switch_mode)
      switch_mode(request.row);
    else
      access(request, leaver);
    leaver = std::max<int64_t>(last_column_, 0);
  }

  Trace finish() {
    close_all();
    if (std::max(data_end_, all_idle()) > refresh_due_) refresh();
    trace_.cycles = std::max(data_end_, all_idle());
    std::ranges::stable_sort(trace_.commands, {}, &Command::cycle);
    return std::move(trace_);
  }

 private:
  static constexpr int kClosed = -1;
  struct Bank {
    int row = kClosed;
    int64_t opened = kLongAgo;
    int64_t may_open = 0;
    int64_t may_close = 0;
  };
  struct History {
    int64_t activate = kLongAgo;
    int64_t column = kLongAgo;
    int64_t write = kLongAgo;
  };

  History& group_of(int bank) { return groups_[bank / device_.banks_per_group]; }
  int64_t all_idle() const { return std::ranges::max(banks_, {}, &Bank::may_open).may_open; }

  int64_t row_command(Command::Kind kind, int bank, int row, int64_t earliest) {
    const int64_t cycle = std::max(earliest, next_row_command_);
    trace_.commands.push_back({cycle, kind, static_cast<uint8_t>(bank), row});
    next_row_command_ = cycle + 1;
    return cycle;
  }

  void note_closed(Bank& bank, int64_t cycle) const {
    bank.row = kClosed;
    bank.may_open = std::max(bank.may_open, cycle + t_.tRP);
  }

  void open(int index, int row, int64_t earliest) {
    Bank& bank = banks_[index];
    if (bank.row != kClosed)
      note_closed(bank, row_command(Command::Kind::precharge, index, bank.row, std::max(earliest, bank.may_close)));
    int64_t& fourth_last = activates_[activate_count_++ % activates_.size()];
    const int64_t cycle = row_command(Command::Kind::activate, index, row,
                                      std::max({earliest, bank.may_open, last_activate_ + t_.tRRD_S,
                                                group_of(index).activate + t_.tRRD_L, fourth_last + t_.tFAW}));
    fourth_last = last_activate_ = group_of(index).activate = cycle;
    bank = {row, cycle, cycle + t_.tRC, cycle + t_.tRAS};
  }

  void close_all() {
    int64_t earliest = kLongAgo;
    for (const Bank& bank : banks_)
      if (bank.row != kClosed) earliest = std::max(earliest, bank.may_close);
    if (earliest == kLongAgo) return;
    const int64_t cycle = row_command(Command::Kind::precharge_all, 0, 0, earliest);
    for (Bank& bank : banks_) note_closed(bank, cycle);
  }

  void hold_all_until(int64_t cycle) {
    for (Bank& bank : banks_) bank.may_open = cycle;
  }

  void refresh() {
    close_all();
    hold_all_until(row_command(Command::Kind::refresh, 0, 0, all_idle()) + t_.tRFC);
    refresh_due_ += t_.tREFI;
  }

  void switch_mode(int row) {
    close_all();
    // The mode changes which banks a command reaches, so the slowest rule between any two must have passed.
    open(0, row, std::max({all_idle(), last_activate_ + t_.tRRD_L, last_write_ + t_.write_to_read(true)}));
    close_all();
    hold_all_until(std::max({all_idle(), last_activate_ + t_.tRRD_L, last_column_ + t_.tCCD_L}));
  }

  void access(const Request& request, int64_t queued) {
    Bank& bank = banks_[request.bank];
    History& group = group_of(request.bank);
    if (bank.row != request.row) open(request.bank, request.row, queued);
    const bool writes = request.kind == Request::Kind::write;
    int64_t cycle = std::max(
        {bank.opened + (writes ? t_.tRCD_write : t_.tRCD_read), last_column_ + t_.tCCD_S, group.column + t_.tCCD_L});
    if (writes)
      cycle = std::max(cycle, last_read_ + t_.read_to_write());
    else
      cycle = std::max({cycle, last_write_ + t_.write_to_read(false), group.write + t_.write_to_read(true)});
    if (request.follows_fence) cycle = std::max(cycle, last_column_ + t_.tCCD_S + t_.fence);

    trace_.commands.push_back({cycle, writes ? Command::Kind::write : Command::Kind::read, request.bank, request.row});
    last_column_ = group.column = cycle;
    (writes ? last_write_ : last_read_) = cycle;
    if (writes) group.write = cycle;
    bank.may_close = std::max(bank.may_close, cycle + (writes ? t_.write_to_precharge() : t_.tRTP));
    data_end_ = std::max(data_end_, cycle + (writes ? t_.WL : t_.RL) + t_.burst);
  }

  const Hardware& device_;
  const Timing& t_;
  std::vector<Bank> banks_;
  std::vector<History> groups_;
  std::vector<int64_t> served_;  // a ring, with a place for each entry of the queue
  size_t count_ = 0;
  std::array<int64_t, 4> activates_{kLongAgo, kLongAgo, kLongAgo, kLongAgo};
  size_t activate_count_ = 0;
  int64_t refresh_due_;
  int64_t next_row_command_ = 0;
  int64_t last_activate_ = kLongAgo;
  int64_t last_column_ = kLongAgo;
  int64_t last_read_ = kLongAgo;
  int64_t last_write_ = kLongAgo;
  int64_t data_end_ = 0;
  Trace trace_;
};

}  // namespace

Trace schedule_commands(const Hardware& device, std::span<const Request> requests, int64_t first_refresh) {
  Controller controller(device, first_refresh);
  for (const Request& request : requests) controller.serve(request);
  return controller.finish();
}

}  // namespace planish::pim
