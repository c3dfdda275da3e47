#include "backends/pim/simulator/clock.h"

#include <cmath>

#include "backends/pim/simulator/checker.h"
#include "backends/pim/simulator/controller.h"
#include "base/error.h"
#include "base/tensor.h"
#include "formats/checksum.h"

namespace planish::pim {
namespace {

constexpr int kBurstBits = 8 * kBurstBytes;
// A stream of more bursts than this in one channel only repeats itself.
constexpr int64_t kLongestStream = 1 << 17;

// Only whether a request changes its bank's row matters, so the same work in other rows gets the same key.
std::string timing_key(const Hardware& device, std::span<const Request> requests) {
  std::vector<int32_t> rows(device.banks(), -1);
  std::string text;
  text.reserve(2 * requests.size());
  for (const Request& request : requests) {
    const bool moves = std::exchange(rows[request.bank], request.row) != request.row;
    text += static_cast<char>(request.bank);
    text += static_cast<char>(static_cast<int>(request.kind) << 2 | (moves ? 2 : 0) | (request.follows_fence ? 1 : 0));
  }
  return checksum_text(text);
}

// Neighbouring bursts lie in different groups, and each group's next row in another bank.
Request streamed(const Hardware& device, Request::Kind kind, int64_t index) {
  const int64_t visit = index / device.bank_groups / device.columns;
  const int64_t bank = index % device.bank_groups * device.banks_per_group + visit % device.banks_per_group;
  return {.kind = kind,
          .data = Request::Data::own,
          .bank = static_cast<uint8_t>(bank),
          .row = static_cast<int32_t>(visit / device.banks_per_group % device.data_rows()),
          .column = static_cast<int32_t>(index / device.bank_groups % device.columns)};
}

}  // namespace

int64_t Clock::checked_cycles(std::span<const Request> requests, double phase) {
  check_interrupt();
  const Trace trace =
      schedule_commands(device_, requests, std::llround(phase * (device_.timing.tREFI - device_.timing.tRFC)));
  if (const std::optional<std::string> rule = first_violation(device_, trace))
    fail("the simulated controller broke {}. That is a fault of planish's; please report it, with the device file.",
         *rule);
  checked_commands_ += std::ssize(trace.commands);
  return trace.cycles;
}

Cost Clock::time(std::span<const Request> requests, int channels) {
  const auto [entry, is_new] = known_.try_emplace(timing_key(device_, requests), -1);
  if (entry->second < 0) {
    // A long list meets its share of refreshes wherever it starts, and a short one from few starts.
    const bool is_long = std::ssize(requests) * device_.timing.tCCD_S > 4 * int64_t{device_.timing.tREFI};
    const int phases = is_long ? 2 : requests.size() > 256 ? 32 : 256;
    int64_t sum = 0;
    for (int phase = 0; phase < phases; ++phase) sum += checked_cycles(requests, (phase + 0.5) / phases);
    entry->second = (sum + phases / 2) / phases;
  }
  double picojoules = 0;
  for (const Request& request : requests)
    if (request.kind != Request::Kind::switch_mode)
      picojoules += request.data == Request::Data::none ? device_.units() * device_.picojoules_to_unit
                                                        : device_.picojoules_to_host;
  return {entry->second, picojoules * kBurstBits * channels};
}

int64_t Clock::traffic_cycles(int64_t reads, int64_t writes) {
  if (reads + writes > kLongestStream) return 2 * traffic_cycles(reads / 2, writes / 2);
  const std::string key = fmt::format("{} {}", reads, writes);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  std::vector<Request> requests;
  requests.reserve(reads + writes);
  for (int64_t index = 0; index < reads + writes; ++index)
    requests.push_back(streamed(device_, index < reads ? Request::Kind::read : Request::Kind::write, index));
  return known_[key] = time(requests, 1).cycles;
}

Cost Clock::time_traffic(int64_t bytes_read, int64_t bytes_written) {
  const int64_t stripe = int64_t{kBurstBytes} * device_.channels;
  return {traffic_cycles(ceil_div(bytes_read, stripe), ceil_div(bytes_written, stripe)),
          8 * static_cast<double>(bytes_read + bytes_written) * device_.picojoules_to_host};
}

}  // namespace planish::pim
