#include "cli/results.h"

#include <fmt/chrono.h>

#include "api/command_host.h"
#include "base/progress.h"
#include "base/system.h"
#include "cli/output.h"

namespace planish::cli {

OrderedJson result_header(const char* format, const RuntimeOptions& runtime) {
  return {{"format", format},
          {"version", kResultVersion},
          {"planish", version()},
          {"date", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
          {"machine",
           {{"cpu", cpu_name()},
            {"instruction_set", command_host::instruction_set()},
            {"threads", runtime.threads ? runtime.threads : default_thread_count()},
            {"memory_bytes", memory_limit()},
            {"system", system_name()}}}};
}

void put_scores(OrderedJson& result, const Scores& scores) {
  result["count"] = scores.count;
  for (const auto& [field, score] : {std::pair{"perplexity", scores.perplexity},
                                     {"accuracy", scores.accuracy},
                                     {"spearman", scores.spearman},
                                     {"kl", scores.kl},
                                     {"top1_agreement", scores.top1_agreement},
                                     {"relative_error", scores.relative_error}})
    put_estimate(result, field, score);
}

void save_results(const OrderedJson& results, OutputFile& file) {
  file.append(json_text(results, 2) + "\n");
  file.commit();
}

void print_summary(const ReportSummary& summary) {
  for (const std::string& warning : summary.warnings) warn(warning);
  print(summary.console_text);
}

}  // namespace planish::cli
