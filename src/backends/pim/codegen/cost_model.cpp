#include "backends/pim/codegen/cost_model.h"

#include <array>

#include "base/tensor.h"

namespace planish::pim {
namespace {

double with_refresh(const Timing& t, double cycles) {
  return cycles * t.tREFI / (t.tREFI - (t.tRTP + t.tRP + t.tRFC + t.tRCD_read));
}

double burst_interval(const Hardware& device) {
  return std::max<double>(device.timing.tCCD_S, static_cast<double>(device.timing.tCCD_L) / device.bank_groups);
}

// From the last command until the channel is at rest.
double ending(const Timing& t, bool writes) {
  return writes ? t.write_to_precharge() + t.tRP : std::max(t.RL + t.burst, t.tRTP + t.tRP);
}

/// Follows the even and the odd banks through sweeps, each of which waits for the bus and for its row.
class SweepModel {
 public:
  /// A sweep of one column takes `column_cycles`. Opening its banks one by one takes `opening_cycles` more.
  SweepModel(const Hardware& device, double column_cycles, double opening_cycles, int fence)
      : t_(device.timing),
        queue_(device.queue),
        column_cycles_(column_cycles),
        opening_cycles_(opening_cycles),
        fence_(fence) {}

  void add(const Sweep& sweep, double interval) {
    const bool writes = sweep.first.kind == Request::Kind::write;
    const double turn = writes == wrote_ ? 0 : writes ? t_.read_to_write() : t_.write_to_read(true);
    double start = last_ < 0 ? 0 : last_ + std::max({interval, turn, fence_ ? t_.tCCD_S + fence_ : 0.0});
    Side& side = sides_[sweep.first.bank];
    double end = 0;
    if (side.row != sweep.first.row) {
      const double seen = std::max(last_ - (queue_ - 1) * interval, 0.0);
      const double opened = side.row ? std::max(std::max(side.may_close, seen) + t_.tRP, side.opened + t_.tRC) : seen;
      side = {sweep.first.row, opened, opened + t_.tRAS + opening_cycles_};
      start = std::max(start, opened + (writes ? t_.tRCD_write : t_.tRCD_read));
      end = opened + (writes ? t_.tRCD_write : t_.tRCD_read) + opening_cycles_ + (sweep.count - 1) * column_cycles_;
    }
    last_ = std::max(end, start + sweep.count * column_cycles_ - interval);
    side.may_close = std::max(side.may_close, last_ + (writes ? t_.write_to_precharge() : t_.tRTP));
    wrote_ = writes;
  }

  double cycles() const {
    return last_ < 0
               ? 0
               : std::max(last_ + ending(t_, wrote_), std::max(sides_[0].may_close, sides_[1].may_close) + t_.tRP);
  }

 private:
  struct Side {
    std::optional<int> row;
    double opened = 0;
    double may_close = 0;
  };

  const Timing& t_;
  int queue_;
  double column_cycles_;
  double opening_cycles_;
  double fence_;
  std::array<Side, 2> sides_;
  double last_ = -1;
  bool wrote_ = false;
};

double transfer_cycles(const Hardware& device, const std::vector<Sweep>& sweeps) {
  const Timing& t = device.timing;
  const double interval = burst_interval(device);
  SweepModel model(device, device.units() * interval, (device.units() - 1) * std::max<double>(t.tRRD_S, t.tFAW / 4.0),
                   0);
  for (const Sweep& sweep : sweeps) model.add(sweep, interval);
  return model.cycles();
}

}  // namespace

double estimate_launch(const Hardware& device, const Script& script) {
  const Timing& t = device.timing;
  SweepModel kernel(device, t.tCCD_L, 0, t.fence);
  for (const Sweep& sweep : script.kernel)
    if (sweep.first.kind != Request::Kind::switch_mode) kernel.add(sweep, t.tCCD_L);
  return with_refresh(t, transfer_cycles(device, script.upload) + 2 * t.tRC + kernel.cycles() +
                             transfer_cycles(device, script.read_back)) +
         static_cast<double>(ceil_div(script.partial_sums, device.host_operations_per_cycle));
}

double estimate_mode_switches(const Hardware& device) {
  const Timing& t = device.timing;
  return with_refresh(t, 2 * t.tRC + t.tRCD_write + ending(t, true) + t.tRCD_read + ending(t, false));
}

double estimate_traffic(const Hardware& device, int64_t bytes_read, int64_t bytes_written) {
  const Timing& t = device.timing;
  const int64_t stripe = int64_t{kBurstBytes} * device.channels;
  const auto bursts = static_cast<double>(ceil_div(bytes_read, stripe) + ceil_div(bytes_written, stripe));
  const int turn = bytes_read > 0 && bytes_written > 0 ? t.read_to_write() : 0;
  return with_refresh(t, t.tRCD_read + bursts * burst_interval(device) + turn + ending(t, bytes_written > 0));
}

}  // namespace planish::pim
