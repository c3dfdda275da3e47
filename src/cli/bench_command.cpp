#include "base/error.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace planish::cli {

void bench_command(const Common& common, BenchArguments arguments) {
  BenchmarkOptions& options = arguments.options;
  options.runtime = common.runtime;
  require_distinct(arguments.output, arguments.models, common.runtime);
  std::optional<OutputFile> file;
  if (!arguments.output.empty()) file.emplace(arguments.output);
  const Benchmark report = benchmark(arguments.models, options);

  OrderedJson json{{"planish", version()},
                   {"machine",
                    {{"cpu", report.cpu},
                     {"instruction_set", report.instruction_set},
                     {"threads", report.threads},
                     {"memory_bytes", report.memory_bytes}}},
                   {"settings",
                    {{"prompt_tokens", options.prompt_tokens},
                     {"new_tokens", options.new_tokens},
                     {"depth", options.depth},
                     {"warmup", options.warmup},
                     {"iters", options.iterations}}}};
  if (!report.device.empty()) json["machine"]["device"] = report.device;
  std::vector<std::vector<std::string>> rows{
      {"Model", "Batch", "Size", "Peak memory", "Prompt tokens/s", "Decoded tokens/s", "Step p50 ms", "p99"}};
  for (const BenchmarkResult& result : report.results) {
    json["results"].push_back(
        {{"model", result.model},
         {"backend", result.backend},
         {"batch", result.batch},
         {"bytes", result.bytes},
         {"peak_rss_bytes", result.peak_rss_bytes},
         {"latency_ms",
          {{"p50", result.latency_p50_ms}, {"p95", result.latency_p95_ms}, {"p99", result.latency_p99_ms}}},
         {"throughput", result.decode_tokens_per_s},
         {"prompt_tokens_per_s", result.prompt_tokens_per_s},
         {"decode_tokens_per_s", result.decode_tokens_per_s},
         {"output_error", result.output_error}});
    rows.push_back({result.model, std::to_string(result.batch), bytes_text(result.bytes),
                    bytes_text(result.peak_rss_bytes), fmt::format("{:.1f}", result.prompt_tokens_per_s),
                    fmt::format("{:.1f}", result.decode_tokens_per_s), fmt::format("{:.2f}", result.latency_p50_ms),
                    fmt::format("{:.2f}", result.latency_p99_ms)});
  }
  if (file) {
    file->append(json_text(json, 2) + "\n");
    file->commit();
  }
  if (common.json) return print_json(json);
  const std::string hardware = report.device.empty() ? fmt::format("the cpu ({}, {}, {} threads)", report.cpu,
                                                                   report.instruction_set, report.threads)
                                                     : report.device;
  print(fmt::format("{}\nMedians of {} rounds on {}: a prompt of {} tokens and {} new ones, from depth {}.\n",
                    table_text(rows), options.iterations, hardware, options.prompt_tokens, options.new_tokens,
                    options.depth));
}

}  // namespace planish::cli
