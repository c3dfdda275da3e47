#include "base/error.h"
#include "base/units.h"
#include "cli/comparison.h"
#include "cli/output.h"
#include "cli/results.h"

namespace planish::cli {
namespace {

// One file's object stands alone.
void print_results(const std::vector<OrderedJson>& results) {
  print_json(results.size() == 1 ? results[0] : OrderedJson{{"results", results}});
}

void print_estimates(const std::vector<QuantizeEstimate>& estimates, bool json) {
  std::vector<OrderedJson> results;
  std::string text;
  for (const QuantizeEstimate& estimate : estimates) {
    results.push_back({{"output", estimate.output},
                       {"dry_run", true},
                       {"bytes", estimate.bytes},
                       {"source_bytes", estimate.source_bytes},
                       {"bits_per_weight", estimate.bits_per_weight},
                       {"memory_bytes", estimate.memory_bytes},
                       {"disk_bytes", estimate.disk_bytes},
                       {"seconds", estimate.seconds}});
    text += fmt::format("Would write {}: {} at most, {:.2f} bits a weight\n", estimate.output,
                        bytes_text(estimate.bytes), estimate.bits_per_weight);
  }
  if (json) return print_results(results);
  const QuantizeEstimate& all = estimates[0];
  print(text + fmt::format("Source weights  {}\nMemory          about {}\nDisk            about {}\n"
                           "Time            about {}, after any download\n",
                           all.source_bytes ? bytes_text(all.source_bytes) : "of unknown size",
                           bytes_text(all.memory_bytes), bytes_text(all.disk_bytes), duration_text(all.seconds)));
}

uint64_t positive_bytes(const std::string& text, const char* flag) {
  const uint64_t bytes = parse_bytes(text);
  if (bytes == 0) fail<UsageError>("{} must be more than 0 bytes.", flag);
  return bytes;
}

OrderedJson trial_json(const QuantizeReport::Trial& trial) {
  OrderedJson json{
      {"name", trial.name}, {"drop", trial.drop ? OrderedJson(*trial.drop) : OrderedJson()}, {"kept", trial.is_kept}};
  if (trial.cost) json.update({{"precision", trial.precision}, {"cost", *trial.cost}});
  return json;
}

// Of the Pareto list, only the points that were measured.
std::string trials_text(const QuantizeReport& report) {
  std::vector<std::vector<std::string>> rows{{"Tried", "Bit operations", "Drop", ""}};
  const auto add = [&](const std::string& name, const QuantizeReport::Trial& trial) {
    rows.push_back({name, trial.cost ? fmt::format("{:.1f}%", 100 * *trial.cost) : "",
                    trial.drop ? fmt::format("{:.3g}", *trial.drop) : "", trial.is_kept ? "kept" : "not kept"});
  };
  for (const QuantizeReport::Trial& attempt : report.attempts) add(attempt.name, attempt);
  for (size_t step = 0; step < report.pareto.size(); ++step)
    if (report.pareto[step].drop)
      add(fmt::format("{} of {} steps down", step, report.pareto.size() - 1), report.pareto[step]);
  return rows.size() > 1 ? table_text(rows) + "\n" : "";
}

OrderedJson report_json(const QuantizeReport& report, const QuantizeArguments& arguments) {
  OrderedJson json =
      comparison_json(result_header("planish.quantize", arguments.options.runtime), arguments.model, report);
  json["layers"] = OrderedJson::array();
  for (const QuantizeReport::Layer& layer : report.layers)
    json["layers"].push_back({{"name", layer.name},
                              {"type", layer.type},
                              {"weights", layer.weights},
                              {"bits", layer.bits},
                              {"error", layer.error ? OrderedJson(*layer.error) : OrderedJson()}});
  for (const QuantizeReport::Trial& attempt : report.attempts) json["attempts"].push_back(trial_json(attempt));
  for (const QuantizeReport::Trial& point : report.pareto) json["pareto"].push_back(trial_json(point));
  return json;
}

std::string card_text(const QuantizeReport& report) {
  const auto bits = [](const QuantizeReport::Side& side) { return fmt::format("{:.2f}", side.bits_per_weight); };
  return trials_text(report) + comparison_card(report, {{"Bits a weight", bits(report.source), bits(report.result)}});
}

}  // namespace

void quantize_command(const Common& common, QuantizeArguments arguments) {
  arguments.options.runtime = common.runtime;
  if (!arguments.memory.empty()) arguments.options.memory = positive_bytes(arguments.memory, "--memory");
  if (!arguments.bits.empty() && !arguments.sizes.empty()) fail<UsageError>("give one budget: --bits or --size.");
  std::vector<SizeBudget> budgets;
  budgets.reserve(arguments.bits.size() + arguments.sizes.size());
  for (const double bits : arguments.bits) budgets.push_back({.bits = bits});
  for (const std::string& size : arguments.sizes) budgets.push_back({.size = positive_bytes(size, "--size")});
  const QuantizeOptions& options = arguments.options;
  if (arguments.dry_run) return print_estimates(estimate_quantize(arguments.model, options, budgets), common.json);
  if (is_helper(common)) {
    quantize(arguments.model, options, budgets);
    return;
  }
  if (!arguments.report.empty())
    check_report_folder(arguments.report, {options.output, options.calibration, options.data});
  std::vector<OrderedJson> results;
  std::vector<ResultFile> for_report;
  for (const QuantizeReport& report : quantize(arguments.model, options, budgets)) {
    if (!common.json) print((results.empty() ? "" : "\n") + card_text(report));
    for_report.push_back({report.output, results.emplace_back(report_json(report, arguments))});
  }
  if (common.json) print_results(results);
  if (arguments.report.empty()) return;
  const ReportSummary summary = write_report(for_report, arguments.report);
  if (!common.json) print(fmt::format("Report      {}\n", summary.files.at(0)));
}

}  // namespace planish::cli
