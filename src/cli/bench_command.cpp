#include <fmt/ranges.h>

#include "base/error.h"
#include "base/progress.h"
#include "cli/baseline.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/results.h"

namespace planish::cli {
namespace {

OrderedJson settings_json(const BenchmarkOptions& options) {
  return {{"prompt_tokens", options.prompt_tokens},
          {"new_tokens", options.new_tokens},
          {"depth", options.depth},
          {"seq_len", options.sequence_length},
          {"warmup", options.warmup},
          {"iters", options.iterations},
          {"least_seconds", options.least_seconds},
          {"rounds", std::min(options.rounds, options.iterations)},
          {"backends", options.backends.empty() ? std::vector{options.runtime.backend} : options.backends},
          {"batch_sizes", options.batch_sizes}};
}

OrderedJson case_json(const BenchmarkResult& result) {
  const auto timed = [&](auto figure) { return result.error.empty() ? OrderedJson(figure) : OrderedJson(); };
  const auto generated = [&](double figure) { return result.is_language_model ? timed(figure) : OrderedJson(); };
  OrderedJson json{{"model", result.model},
                   {"backend", result.backend},
                   {"batch", result.batch},
                   {"precision", result.precision},
                   {"inputs", result.input_shapes},
                   {"bytes", timed(result.bytes)},
                   {"peak_rss_bytes", timed(result.peak_rss_bytes)},
                   {"load_ms", timed(result.load_ms)},
                   {"iterations", timed(result.iterations)},
                   {"latency_ms",
                    {{"p50", timed(result.latency_p50_ms)},
                     {"p95", timed(result.latency_p95_ms)},
                     {"p99", timed(result.latency_p99_ms)},
                     {"min", timed(result.latency_min_ms)},
                     {"mean", timed(result.latency_mean_ms)}}},
                   {"spread", result.iterations < 3 ? OrderedJson() : timed(result.spread)},
                   {"throughput", timed(result.throughput)},
                   {"throughput_unit", result.is_language_model ? "tokens/s" : "samples/s"},
                   {"prompt_tokens_per_s", generated(result.prompt_tokens_per_s)},
                   {"decode_tokens_per_s", generated(result.decode_tokens_per_s)},
                   {"first_token_ms", generated(result.first_token_ms)},
                   {"output_error", generated(result.output_error)},
                   {"notes", result.notes}};
  put_scores(json, result.scores.value_or(Scores{}));
  if (!result.error.empty()) json["error"] = result.error;
  return json;
}

}  // namespace

void bench_command(const Common& common, BenchArguments arguments) {
  BenchmarkOptions& options = arguments.options;
  options.runtime = common.runtime;
  options.command = std::filesystem::read_symlink("/proc/self/exe");
  options.inputs = read_inputs(arguments.inputs);
  std::vector<std::string> read{options.data, options.preprocess, arguments.baseline};
  for (const auto& entry : input_files(arguments.inputs)) read.push_back(entry.second);
  require_distinct(arguments.output, arguments.models, common.runtime, read);
  std::optional<OutputFile> file;
  if (!arguments.output.empty()) file.emplace(arguments.output);
  OrderedJson json = result_header("planish.bench", common.runtime);
  json["versions"] = {{"planish", version()}};
  json["settings"] = settings_json(options);
  std::optional<Baseline> baseline;
  if (!arguments.baseline.empty()) baseline.emplace(arguments.baseline, json["settings"], json["machine"]);

  const Benchmark report = benchmark(arguments.models, options);
  if (!report.device.empty()) json["machine"]["device"] = report.device;
  if (!report.onnxruntime_version.empty()) json["versions"]["onnxruntime"] = report.onnxruntime_version;
  json["reference"] = arguments.models[0];
  json["data"] = !options.data.empty() ? options.data : options.inputs.empty() ? "made-up inputs" : "the given inputs";
  for (const BenchmarkResult& result : report.results) {
    json["results"].push_back(case_json(result));
    if (!result.error.empty() && common.json)
      warn(one_line(
          fmt::format("{} on {} at batch {} failed: {}", result.model, result.backend, result.batch, result.error)));
  }
  const std::vector<std::string> regressions =
      baseline ? baseline->mark(json["results"], report.device) : std::vector<std::string>();
  if (file) save_results(json, *file);
  if (common.json)
    print_json(json);
  else
    print_summary(summarize_results({{"the results", json}}));
  if (!regressions.empty()) fail<BudgetError>("against {}, {}.", arguments.baseline, fmt::join(regressions, "; "));
}

}  // namespace planish::cli
