#include "cli/pim_report.h"

#include <map>
#include <sstream>

#include "base/error.h"
#include "cli/output.h"

namespace planish::cli {
namespace {

const char* side_name(bool is_offloaded) { return is_offloaded ? "pim" : "host"; }

std::string microjoules(double picojoules) { return fmt::format("{:.1f}", picojoules / 1e6); }

// The host's launches that had no choice are many and small, so a kernel's share a line.
std::vector<PimLayer> condensed(const std::vector<PimLayer>& layers) {
  std::vector<PimLayer> lines;
  std::map<std::pair<std::string, std::string>, PimLayer> others;
  for (const PimLayer& layer : layers) {
    if (layer.is_offloaded || layer.kernel == "Linear") {
      lines.push_back(layer);
      continue;
    }
    PimLayer& all =
        others.try_emplace({layer.kernel, layer.reason}, PimLayer{"every " + layer.kernel, "", false, layer.reason})
            .first->second;
    all.calls += layer.calls;
    all.host_only_cycles = all.cycles += layer.cycles;
    all.host_only_picojoules = all.picojoules += layer.picojoules;
  }
  for (const auto& [key, all] : others) lines.push_back(all);
  return lines;
}

}  // namespace

OrderedJson pim_json(const PimReport& report, bool with_layers) {
  OrderedJson json{{"simulated", true},
                   {"device", report.device},
                   {"cycle_ns", report.cycle_ns},
                   {"kernel_cycles", report.kernel_cycles},
                   {"total_cycles", report.total_cycles},
                   {"host_only_cycles", report.host_only_cycles},
                   {"offloaded_cycles", report.offloaded_cycles},
                   {"estimated_cycles", report.estimated_cycles},
                   {"load_cycles", report.load_cycles},
                   {"picojoules", report.picojoules},
                   {"host_only_picojoules", report.host_only_picojoules},
                   {"checked_commands", report.checked_commands}};
  if (!with_layers) return json;
  OrderedJson& layers = json["layers"] = OrderedJson::array();
  for (const PimLayer& layer : report.layers)
    layers.push_back({{"name", layer.name},
                      {"kernel", layer.kernel},
                      {"is_offloaded", layer.is_offloaded},
                      {"reason", layer.reason},
                      {"calls", layer.calls},
                      {"cycles", layer.cycles},
                      {"host_only_cycles", layer.host_only_cycles},
                      {"picojoules", layer.picojoules},
                      {"host_only_picojoules", layer.host_only_picojoules}});
  return json;
}

void show_pim_totals(const PimReport& report) {
  const double gain =
      report.total_cycles ? static_cast<double>(report.host_only_cycles) / static_cast<double>(report.total_cycles) : 1;
  fmt::print(stderr, "[simulated {}: {} cycles and {} uJ; the host alone {} and {} uJ; {:.2f} times as fast]\n",
             one_line(report.device), grouped(report.total_cycles), microjoules(report.picojoules),
             grouped(report.host_only_cycles), microjoules(report.host_only_picojoules), gain);
}

void show_pim_layers(const PimReport& report) {
  std::vector<std::vector<std::string>> rows{
      {"Layer (simulated)", "On", "Calls", "Cycles", "Host alone", "uJ", "Host alone"}};
  std::vector<std::string> reasons{"Why"};
  for (const PimLayer& layer : condensed(report.layers)) {
    rows.push_back({one_line(layer.name), side_name(layer.is_offloaded), grouped(layer.calls), grouped(layer.cycles),
                    grouped(layer.host_only_cycles), microjoules(layer.picojoules),
                    microjoules(layer.host_only_picojoules)});
    reasons.push_back(layer.reason);
  }
  // A table aligns all but its first column to the right, which does not suit prose.
  std::istringstream table(table_text(rows));
  std::string line;
  for (const std::string& reason : reasons)
    if (std::getline(table, line)) fmt::print(stderr, "{}  {}\n", line, reason);
}

void save_pim_timeline(const PimReport& report, OutputFile& file) {
  const auto title = [](const char* kind, int thread, const std::string& name) {
    return json_text(OrderedJson{{"name", kind}, {"ph", "M"}, {"pid", 1}, {"tid", thread}, {"args", {{"name", name}}}});
  };
  std::string text =
      fmt::format("{{\"traceEvents\": [\n{},\n{},\n{}", title("process_name", 1, "simulated " + report.device),
                  title("thread_name", 1, side_name(false)), title("thread_name", 2, side_name(true)));
  const auto microseconds = [&](int64_t cycles) { return static_cast<double>(cycles) * report.cycle_ns / 1e3; };
  for (const PimSpan& span : report.timeline)
    text += ",\n" + json_text(OrderedJson{{"name", span.name},
                                          {"cat", "simulated"},
                                          {"ph", "X"},
                                          {"ts", microseconds(span.start_cycle)},
                                          {"dur", microseconds(span.cycles)},
                                          {"pid", 1},
                                          {"tid", span.is_offloaded ? 2 : 1},
                                          {"args", {{"label", span.layer}, {"cycles", span.cycles}}}});
  file.append(text + "\n],\n\"pim\": " + json_text(pim_json(report, true), 2) + "}\n");
  file.commit();
}

}  // namespace planish::cli
