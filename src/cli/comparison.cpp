#include "cli/comparison.h"

#include "base/error.h"
#include "base/units.h"
#include "cli/output.h"

namespace planish::cli {

OrderedJson comparison_json(OrderedJson json, const std::string& source, const QuantizeReport& report) {
  json.update({{"source", source},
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
  return json;
}

std::string comparison_card(const QuantizeReport& report, const std::vector<std::vector<std::string>>& own_rows) {
  const auto both = [&](const std::string& label, const auto& text_of) {
    return std::vector<std::string>{label, text_of(report.source), text_of(report.result)};
  };
  const auto rate = [](double value) { return fmt::format("{:.{}f}", value, value < 100 ? 1 : 0); };
  std::vector<std::vector<std::string>> rows{
      {"", "before", "after"},
      both("Size", [](const auto& side) { return bytes_text(side.bytes); }),
  };
  rows.insert(rows.end(), own_rows.begin(), own_rows.end());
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

}  // namespace planish::cli
