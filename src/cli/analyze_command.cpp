#include <fmt/format.h>

#include "api/analyze.h"
#include "cli/output.h"
#include "cli/results.h"

namespace planish::cli {
namespace {

// JSON has no infinity, so that is null.
double figure_of(const OrderedJson& number) { return number.is_null() ? INFINITY : number.get<double>(); }

std::string analysis_text(const OrderedJson& analysis, size_t top) {
  std::vector<OrderedJson> layers = analysis["layers"];
  std::ranges::stable_sort(layers, std::greater{}, [](const OrderedJson& layer) { return figure_of(layer["alone"]); });
  const auto figure = [](const OrderedJson& number) { return fmt::format("{:.3g}", figure_of(number)); };
  const auto share = [](const OrderedJson& number) {
    return number.is_null() ? "" : fmt::format("{:.1f}%", 100 * figure_of(number));
  };
  std::vector<std::vector<std::string>> rows{
      {"Tensor", "Type", "Alone", "Least", "Greatest", "Error", "Drift", "Histogram"}};
  for (const OrderedJson& layer : std::span(layers).first(std::min(top, layers.size())))
    rows.push_back({one_line(layer["name"].get<std::string>()),
                    layer["type"].get<std::string>() + " " + layer["kind"].get<std::string>(), figure(layer["alone"]),
                    figure(layer["min"]), figure(layer["max"]), share(layer["error"]), share(layer["drift"]),
                    sparkline(layer["histogram"].get<std::vector<double>>())});
  const bool is_text = analysis["measure"] == "kl";
  return fmt::format(
      "{}\nThese are the worst {} of {} tensors, by the outputs' {} when each is rounded alone.\n"
      "Weights alone      {}\nActivations alone  {}\nEverything         {}\nJudged on          {} {} of {}\n",
      table_text(rows, {true, true}), rows.size() - 1, layers.size(), is_text ? "KL divergence" : "relative error",
      figure(analysis["weights_only"]), figure(analysis["activations_only"]), figure(analysis["everything"]),
      grouped(analysis["count"]), is_text ? "tokens" : "samples", one_line(analysis["data"].get<std::string>()));
}

}  // namespace

void analyze_command(const Common& common, AnalyzeArguments arguments) {
  const QuantizeOptions& options = arguments.options;
  arguments.options.runtime = common.runtime;
  const std::vector<std::string> inputs{options.calibration, options.data, options.config, options.encodings,
                                        options.preprocess};
  if (!arguments.report.empty()) check_report_folder(arguments.report, inputs);
  std::optional<OutputFile> file;
  if (!arguments.output.empty()) {
    require_distinct(arguments.output, {arguments.model}, common.runtime, inputs);
    file.emplace(arguments.output);
  }
  OrderedJson results = result_header("planish.analyze", common.runtime);
  results.update(OrderedJson::parse(analyze_to_json(arguments.model, options)));
  if (file) save_results(results, *file);
  common.json ? print_json(results) : print(analysis_text(results, arguments.top));
  if (arguments.report.empty()) return;
  const ReportSummary summary = write_report({{arguments.model, results}}, arguments.report);
  if (!common.json) print(fmt::format("Report             {}\n", summary.files.at(0)));
}

}  // namespace planish::cli
