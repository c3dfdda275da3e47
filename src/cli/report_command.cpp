#include <fmt/ranges.h>

#include "base/progress.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "report/report.h"

namespace planish::cli {

void report_command(const Common& common, const ReportArguments& arguments) {
  const auto wants = [&](const char* format) { return std::ranges::count(arguments.formats, format) > 0; };
  std::vector<ResultFile> results;
  std::ranges::transform(arguments.files, std::back_inserter(results), read_result_file);
  const ReportFormats formats{.html = wants("html"), .markdown = wants("markdown")};
  const ReportSummary summary =
      formats.html || formats.markdown ? write_report(results, arguments.folder, formats) : summarize_results(results);

  for (const std::string& warning : summary.warnings) warn(warning);
  if (common.json)
    return print_json({{"files", summary.files}, {"conclusion", summary.conclusion}, {"warnings", summary.warnings}});
  if (wants("console")) print(summary.console_text);
  if (!summary.files.empty() && !common.quiet) note(one_line(fmt::format("Wrote {}", fmt::join(summary.files, ", "))));
}

}  // namespace planish::cli
