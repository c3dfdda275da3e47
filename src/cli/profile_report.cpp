#include "cli/profile_report.h"

#include <cmath>

#include "base/error.h"
#include "cli/output.h"

namespace planish::cli {
namespace {

double total_seconds(const std::vector<OperatorTime>& times) {
  double total = 0;
  for (const OperatorTime& time : times) total += time.seconds;
  return total;
}

// A "complete event" of the Trace Event format, whose times are in microseconds.
OrderedJson trace_event(const OperatorCall& call) {
  const auto microseconds = [](double seconds) { return std::round(seconds * 1e9) / 1e3; };
  return {{"name", call.name},
          {"cat", "operator"},
          {"ph", "X"},
          {"ts", microseconds(call.start_seconds)},
          {"dur", microseconds(call.seconds)},
          {"pid", 1},
          {"tid", 1},
          {"args", {{"label", call.label}}}};
}

OrderedJson profile_summary(const Model& model, int64_t traced_calls) {
  const std::vector<OperatorTime> times = model.profile();
  const double total = total_seconds(times);
  OrderedJson operators = OrderedJson::array();
  int64_t calls = 0;
  for (const OperatorTime& time : times) {
    calls += time.calls;
    operators.push_back({{"name", time.name},
                         {"calls", time.calls},
                         {"seconds", time.seconds},
                         {"share", time.seconds / total},
                         {"fallback", time.is_fallback},
                         {"float_operations", time.float_operations},
                         {"integer_operations", time.integer_operations},
                         {"bytes", time.bytes},
                         {"share_of_peak", time.share_of_peak ? OrderedJson(*time.share_of_peak) : OrderedJson()},
                         {"bound_by", time.share_of_peak ? OrderedJson(time.bound_by) : OrderedJson()}});
  }
  const MachinePeaks peaks = model.peaks();
  const auto if_known = [](double peak) { return peak > 0 ? OrderedJson(peak) : OrderedJson(); };
  return {{"untraced_calls", calls - traced_calls},
          {"seconds", total},
          {"peaks",
           {{"float_operations_per_s", if_known(peaks.float_operations_per_s)},
            {"integer_operations_per_s", if_known(peaks.integer_operations_per_s)},
            {"bytes_per_s", if_known(peaks.bytes_per_s)}}},
          {"operators", operators}};
}

}  // namespace

void show_profile(const Model& model) {
  const std::vector<OperatorTime> times = model.profile();
  const double total = total_seconds(times);
  std::vector<std::vector<std::string>> rows{{"Operator", "Calls", "ms", "Share", "Of peak", "Bound by"}};
  for (const OperatorTime& time : times)
    rows.push_back({time.name + (time.is_fallback ? " (fallback)" : ""), grouped(time.calls),
                    fmt::format("{:.2f}", 1e3 * time.seconds), fmt::format("{:.1f}%", 100 * time.seconds / total),
                    time.share_of_peak ? fmt::format("{:.0f}%", 100 * *time.share_of_peak) : "-",
                    time.share_of_peak ? time.bound_by : "-"});
  fmt::print(stderr, "{}", table_text(rows));
  if (const MachinePeaks peaks = model.peaks(); peaks.bytes_per_s > 0)
    fmt::print(stderr, "Measured peaks: float {:.0f} GFLOP/s, integer {:.0f} GOP/s, memory {:.1f} GB/s\n",
               peaks.float_operations_per_s / 1e9, peaks.integer_operations_per_s / 1e9, peaks.bytes_per_s / 1e9);
}

void save_profile(const Model& model, OutputFile& file) {
  // The events come first, for viewers that stop reading at a field that they do not know.
  std::string text = "{\"traceEvents\": [";
  const std::vector<OperatorCall> calls = model.trace();
  for (const char* separator = "\n"; const OperatorCall& call : calls)
    text.append(std::exchange(separator, ",\n")).append(json_text(trace_event(call)));
  text += "\n]," + json_text(profile_summary(model, std::ssize(calls)), 2).substr(1) + "\n";
  file.append(text);
  file.commit();
}

}  // namespace planish::cli
