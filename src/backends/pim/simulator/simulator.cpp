#include "backends/pim/simulator/simulator.h"

#include "base/error.h"
#include "base/tensor.h"
#include "base/units.h"

namespace planish::pim {

Simulator::Simulator(Hardware device)
    : device_(std::move(device)), clock_(device_), channels_(device_.channels, Channel(device_)) {}

void Simulator::check_room(int rows, int scratch_rows) const {
  if (rows + scratch_rows > device_.data_rows())
    fail(
        "the model is too large for {}, which holds {}: laid out for its units, it needs {} rows of a bank or more, "
        "and there are {}. Give --pim-device a file with more rows or channels.",
        device_.name, bytes_text(device_.bytes()), rows + scratch_rows, device_.data_rows());
}

int Simulator::reserve_rows(int count) {
  check_room(reserved_rows_ + count, scratch_rows_);
  return std::exchange(reserved_rows_, reserved_rows_ + count);
}

PreparedScript Simulator::prepare(Script script) {
  check_room(reserved_rows_, script.scratch_rows);
  scratch_rows_ = std::max(scratch_rows_, script.scratch_rows);
  PreparedScript prepared{std::move(script)};
  const Script& own = prepared.script;
  const auto append = [&](const std::vector<Request>& part) {
    prepared.requests.insert(prepared.requests.end(), part.begin(), part.end());
    return clock_.time(part, own.channels);
  };
  prepared.cost = {append(transfer_requests(device_, own.upload)),
                   append(kernel_requests(own)),
                   append(transfer_requests(device_, own.read_back)),
                   {ceil_div(own.partial_sums, device_.host_operations_per_cycle)}};
  return prepared;
}

void Simulator::run(const PreparedScript& prepared, ThreadPool& threads, const Bursts& fill, const Bursts& take) {
  check_interrupt();
  const Script& script = prepared.script;
  const size_t each = size_t{kLanes} * script.own_bursts;
  bursts_.assign(each * script.channels, Half());
  threads.for_each(script.channels, [&](int64_t channel, int) {
    Half* own = bursts_.data() + channel * each;
    fill(static_cast<int>(channel), own);
    Half* common = const_cast<Half*>(script.common_bursts.data());  // only writes name these, and so read them
    for (const Request& request : prepared.requests) {
      Half* bursts = request.data == Request::Data::common ? common : own;
      channels_[channel].execute(
          request, request.data == Request::Data::none ? nullptr : bursts + ptrdiff_t{kLanes} * request.burst);
    }
  });
  for (int channel = 0; channel < script.channels; ++channel) take(channel, bursts_.data() + channel * each);
}

}  // namespace planish::pim
