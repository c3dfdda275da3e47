#include "backends/pim/simulator/script.h"

namespace planish::pim {

std::vector<Request> kernel_requests(const Script& script) {
  std::vector<Request> requests;
  for (const auto& [first, count] : script.kernel) {
    for (int index = 0; index < count; ++index) {
      Request& request = requests.emplace_back(first);
      request.follows_fence = index == 0;
      request.column += index;
      request.burst += index;
    }
  }
  return requests;
}

std::vector<Request> transfer_requests(const Hardware& device, const std::vector<Sweep>& sweeps) {
  const int units_in_group = device.banks_per_group / 2;
  std::vector<Request> requests;
  for (const auto& [first, count] : sweeps) {
    for (int index = 0; index < count * device.units(); ++index) {
      // Bank groups take turns, which lets bursts follow each other closely.
      const int column = index / device.units();
      const int turn = index % device.units();
      const int unit = turn % device.bank_groups * units_in_group + turn / device.bank_groups;
      Request& request = requests.emplace_back(first);
      request.bank += 2 * unit;
      request.column += column;
      request.burst += column * device.units() + unit;
    }
  }
  return requests;
}

}  // namespace planish::pim
