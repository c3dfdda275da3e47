#include "backends/pim/timeline.h"

#include <fmt/format.h>

#include <cmath>

#include "backends/pim/codegen/cost_model.h"

namespace planish::pim {

Timeline::Timeline(Simulator& simulator)
    : simulator_(simulator), report_{simulator.device().name, simulator.device().cycle_ns} {}

bool Timeline::is_cached(const HostWork& work) const {
  return !work.reads_weights && work.bytes_read + work.bytes_written <= simulator_.device().host_cached_bytes;
}

double Timeline::arithmetic_cycles(const HostWork& work) const {
  const Hardware& device = simulator_.device();
  return std::max<double>(std::ceil(work.operations / device.host_operations_per_cycle), device.host_shortest_launch);
}

double Timeline::estimate_on_host(const HostWork& work) const {
  return std::max(arithmetic_cycles(work),
                  is_cached(work) ? 0 : estimate_traffic(simulator_.device(), work.bytes_read, work.bytes_written));
}

Cost Timeline::time_on_host(const HostWork& work) {
  Cost cost = is_cached(work) ? Cost() : simulator_.clock().time_traffic(work.bytes_read, work.bytes_written);
  cost.cycles = std::max(cost.cycles, static_cast<int64_t>(arithmetic_cycles(work)));
  return cost;
}

void Timeline::await(Views operands) {
  for (const auto& [result, time] : pending_)
    if (std::ranges::count(operands, result, &TensorView::data)) host_time_ = std::max(host_time_, time);
  std::erase_if(pending_, [&](const auto& entry) { return entry.second <= host_time_; });
}

void Timeline::count(const Placed& layer, bool is_offloaded, const Cost& cost, const Cost& on_host) {
  const auto [entry, is_new] = layer_places_.try_emplace(
      fmt::format("{}\n{}\n{}", layer.name, layer.kernel, layer.reason), report_.layers.size());
  if (is_new)
    report_.layers.push_back(
        {std::string(layer.name), std::string(layer.kernel), is_offloaded, std::string(layer.reason)});
  PimLayer& all = report_.layers[entry->second];
  ++all.calls;
  all.cycles += cost.cycles;
  all.picojoules += cost.picojoules;
  all.host_only_cycles += on_host.cycles;
  all.host_only_picojoules += on_host.picojoules;
  report_.picojoules += cost.picojoules;
  report_.host_only_cycles += on_host.cycles;
  report_.host_only_picojoules += on_host.picojoules;
}

void Timeline::record(std::string_view name, std::string_view layer, bool is_offloaded, int64_t& now, int64_t cycles) {
  if (records_ && cycles > 0 && report_.timeline.size() < kMostSpans)
    report_.timeline.push_back({std::string(name), std::string(layer), is_offloaded, now, cycles});
  now += cycles;
}

void Timeline::run_on_host(const Placed& layer) {
  const Cost cost = time_on_host(layer.work);
  if (!is_cached(layer.work)) host_time_ = std::max(host_time_, device_time_);
  record(layer.kernel, layer.name, false, host_time_, cost.cycles);
  count(layer, false, cost, cost);
}

void Timeline::run_on_device(std::span<const Placed> layers, std::span<const LaunchCost* const> launches,
                             double estimate, Views results) {
  device_time_ = std::max(device_time_, host_time_);
  Cost left;
  for (const LaunchCost* launch : launches) {
    record("upload", layers[0].name, true, device_time_, launch->upload.cycles);
    record(layers[0].kernel, layers[0].name, true, device_time_, launch->kernel.cycles);
    record("read back", layers[0].name, true, device_time_, launch->read_back.cycles + launch->final_sums.cycles);
    report_.kernel_cycles += launch->kernel.cycles;
    left += launch->total();
  }
  report_.offloaded_cycles += left.cycles;
  report_.estimated_cycles += std::llround(estimate);
  double weight_left = 0;
  for (const Placed& layer : layers) weight_left += layer.weight;
  for (const Placed& layer : layers) {
    const double share = &layer == &layers.back() ? 1 : layer.weight / weight_left;
    const Cost own{std::llround(share * static_cast<double>(left.cycles)), share * left.picojoules};
    count(layer, true, own, time_on_host(layer.work));
    left += {-own.cycles, -own.picojoules};
    weight_left -= layer.weight;
  }
  for (const TensorView& result : results) pending_.emplace_back(result.data, device_time_);
}

PimReport Timeline::report() const {
  PimReport report = report_;
  report.total_cycles = std::max(host_time_, device_time_);
  report.checked_commands = simulator_.clock().checked_commands();
  return report;
}

}  // namespace planish::pim
