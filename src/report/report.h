#pragma once

#include <string>
#include <vector>

#include "base/json.h"

// From what the commands measured to a conclusion, a table and charts.

namespace planish {

enum class ResultKind { bench, eval, quantize, compress, analyze };

/// The "version" that results are written with, and the highest that is read.
inline constexpr int kResultVersion = 1;

struct ResultFile {
  std::string name;  ///< For messages. If it is a path, the report will not replace that file.
  Json contents;
};

/// Throws unless the file holds results of a version that can be read.
ResultFile read_result_file(const Path& path);
/// Throws likewise.
ResultKind result_kind(const ResultFile& file);
void require_result_kind(const ResultFile& file, ResultKind kind);

struct ReportFormats {
  bool html = true;
  bool markdown = true;
};

struct ReportSummary {
  std::vector<std::string> conclusion;
  std::vector<std::string> warnings;  ///< Not in `console_text`, since they belong on stderr.
  std::string console_text;           ///< The conclusion, the table and its notes.
  std::vector<std::string> files;     ///< Those that were written.
};

ReportSummary summarize_results(const std::vector<ResultFile>& results);

/// Writes report.html, report.md and the charts, making the folder if need be. No file appears until all are whole.
ReportSummary write_report(const std::vector<ResultFile>& results, const Path& folder, ReportFormats formats = {});

/// Throws now if write_report could not write there, or would replace one of the files to keep. Leaves nothing behind.
void check_report_folder(const Path& folder, const std::vector<std::string>& keep = {});

}  // namespace planish
