#include "base/error.h"
#include "base/units.h"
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

OrderedJson report_json(const QuantizeReport& report, const QuantizeArguments& arguments) {
  OrderedJson json = result_header("planish.quantize", arguments.options.runtime);
  json.update({{"source", arguments.model},
               {"output", report.output},
               {"bytes", report.result.bytes},
               {"source_bytes", report.source.bytes},
               {"bits_per_weight", report.result.bits_per_weight},
               {"source_bits_per_weight", report.source.bits_per_weight}});
  put_estimate(json, "kl", report.scores ? report.scores->kl : std::nullopt);
  put_estimate(json, "top1_agreement", report.scores ? report.scores->top1_agreement : std::nullopt);
  put_estimate(json, "relative_error", report.scores ? report.scores->relative_error : std::nullopt);
  json.update(OrderedJson{{"count", report.scores ? report.scores->count : 0},
                          {"data", report.data},
                          {"verdict", report.verdict},
                          {"calibration", report.calibration},
                          {"calibration_tokens", report.calibration_tokens},
                          {"calibration_samples", report.calibration_samples},
                          {"types", report.types},
                          {"backend", report.backend},
                          {"prompt", report.prompt},
                          {"seconds", report.seconds}});
  for (const auto& [prefix, side] : {std::pair{std::string(), &report.result}, {"source_", &report.source}}) {
    json[prefix + "prompt_tokens_per_s"] = side->prompt_tokens_per_s;
    json[prefix + "decode_tokens_per_s"] = side->decode_tokens_per_s;
    json[prefix + "precision"] = side->precision;
    json[prefix + "sample"] = side->sample;
    json[prefix + "latency_ms"] = side->latency_ms;
    put_estimate(json, prefix + "accuracy", side->accuracy);
    put_estimate(json, prefix + "spearman", side->spearman);
  }
  json["layers"] = OrderedJson::array();
  for (const QuantizeReport::Layer& layer : report.layers)
    json["layers"].push_back({{"name", layer.name},
                              {"type", layer.type},
                              {"weights", layer.weights},
                              {"bits", layer.bits},
                              {"error", layer.error ? OrderedJson(*layer.error) : OrderedJson()}});
  return json;
}

std::string card_text(const QuantizeReport& report) {
  const auto both = [&](const std::string& label, const auto& text_of) {
    return std::vector<std::string>{label, text_of(report.source), text_of(report.result)};
  };
  const auto rate = [](double value) { return fmt::format("{:.{}f}", value, value < 100 ? 1 : 0); };
  std::vector<std::vector<std::string>> rows{
      {"", "before", "after"},
      both("Size", [](const auto& side) { return bytes_text(side.bytes); }),
      both("Bits a weight", [](const auto& side) { return fmt::format("{:.2f}", side.bits_per_weight); }),
  };
  const bool is_on_text = report.result.decode_tokens_per_s > 0;
  if (is_on_text) {
    rows.push_back(both("Prompt tokens/s", [&](const auto& side) { return rate(side.prompt_tokens_per_s); }));
    rows.push_back(both("Decoded tokens/s", [&](const auto& side) { return rate(side.decode_tokens_per_s); }));
  }
  if (report.result.latency_ms > 0)
    rows.push_back(both("One run", [](const auto& side) {
      return fmt::format("{:.{}f} ms", side.latency_ms, side.latency_ms < 1 ? 3 : 1);
    }));
  if (report.result.accuracy && report.source.accuracy)
    rows.push_back(both("Accuracy", [](const auto& side) { return percent_text(*side.accuracy); }));
  if (report.result.spearman && report.source.spearman)
    rows.push_back(both("Spearman", [](const auto& side) { return estimate_text(*side.spearman, 4); }));
  const Scores scores = report.scores.value_or(Scores{});
  if (scores.kl) rows.push_back({"KL divergence", "0", estimate_text(*scores.kl, 4)});
  if (scores.top1_agreement) rows.push_back({"Top-1 agreement", "100%", percent_text(*scores.top1_agreement)});
  if (scores.relative_error) rows.push_back({"Relative error", "0", estimate_text(*scores.relative_error, 4)});
  std::string types;
  for (const auto& [type, share] : report.types)
    types += fmt::format("{}{} {}", types.empty() ? "" : ", ",
                         share < 0.01 ? "under 1%" : fmt::format("{:.0f}%", 100 * share), type);

  std::string text = fmt::format("Wrote {} in {}\n\n{}\nVerdict     {}\nWeights     {}\n", report.output,
                                 duration_text(report.seconds), table_text(rows), report.verdict, types);
  const char* unit = is_on_text ? "tokens" : "samples";
  if (const int64_t count = report.calibration_tokens + report.calibration_samples)
    text += fmt::format("Calibrated  on {} {} of {}\n", grouped(count), unit, report.calibration);
  if (report.scores) text += fmt::format("Judged      on {} {} of {}\n", grouped(scores.count), unit, report.data);
  if (report.scores && is_on_text)
    text += fmt::format("\nPrompt      {}\nBefore      {}\nAfter       {}\n", report.prompt,
                        one_line(report.source.sample), one_line(report.result.sample));
  return text;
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
