#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"
#include "cli/comparison.h"
#include "cli/output.h"
#include "cli/results.h"

namespace planish::cli {
namespace {

void put_costs(OrderedJson& json, CompressReport::Cost source, CompressReport::Cost result) {
  json.update({{"macs", std::llround(result.macs)},
               {"source_macs", std::llround(source.macs)},
               {"parameters", std::llround(result.parameters)},
               {"source_parameters", std::llround(source.parameters)}});
}

OrderedJson compression_json(const CompressReport& report, const CompressArguments& arguments) {
  OrderedJson json =
      comparison_json(result_header("planish.compress", arguments.options.runtime), arguments.model, report.measured);
  put_costs(json, report.source, report.result);
  json["layers"] = OrderedJson::array();
  for (const CompressReport::Layer& layer : report.layers) {
    json["layers"].push_back({{"name", layer.name}, {"method", layer.method}, {"rank", layer.rank}});
    put_costs(json["layers"].back(), layer.source, layer.result);
  }
  return json;
}

std::string compression_text(const CompressReport& report) {
  const auto share = [](double result, double source) {
    return fmt::format("{:.1f}%", 100 * result / std::max(source, 1.0));
  };
  std::vector<std::vector<std::string>> layers{{"Layer", "Method", "Rank", "MACs", "Parameters"}};
  for (const CompressReport::Layer& layer : report.layers)
    layers.push_back({one_line(layer.name), layer.rank ? layer.method : "fewer outputs",
                      layer.rank ? std::to_string(layer.rank) : "", share(layer.result.macs, layer.source.macs),
                      share(layer.result.parameters, layer.source.parameters)});
  const auto row = [&](const char* label, double source, double result) -> std::vector<std::string> {
    return {label, grouped(std::llround(source)),
            fmt::format("{} ({})", grouped(std::llround(result)), share(result, source))};
  };
  return table_text(layers) + "\n" +
         comparison_card(report.measured, {row("Parameters", report.source.parameters, report.result.parameters),
                                           row("MACs a sample", report.source.macs, report.result.macs)});
}

}  // namespace

void compress_command(const Common& common, CompressArguments arguments) {
  arguments.options.runtime = common.runtime;
  for (const std::string& ratio : arguments.ratios) {
    const size_t sign = ratio.rfind('=');
    const std::optional<double> share = sign == std::string::npos ? std::nullopt : parse_number(ratio.substr(sign + 1));
    if (!share) fail<UsageError>("--ratio {} must be PATTERN=SHARE, as in layer4=0.5.", printable(ratio));
    arguments.options.ratios[ratio.substr(0, sign)] = *share;
  }
  const CompressReport report = compress(arguments.model, arguments.options);
  if (common.json) return print_json(compression_json(report, arguments));
  print(compression_text(report));
}

}  // namespace planish::cli
