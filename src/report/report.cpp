#include "report/report.h"

#include "base/error.h"

namespace planish {

ReportSummary summarize_results(const std::vector<ResultFile>& /*results*/) { fail("reports are not supported yet."); }

ReportSummary write_report(const std::vector<ResultFile>& results, const Path& /*folder*/, ReportFormats /*formats*/) {
  return summarize_results(results);
}

void check_report_folder(const Path& /*folder*/, const std::vector<std::string>& /*keep*/) { summarize_results({}); }

}  // namespace planish
