#include "report/report.h"

#include <deque>

#include "base/error.h"
#include "report/formats.h"

namespace planish {
namespace {

constexpr const char* kHtmlFile = "report.html";
constexpr const char* kMarkdownFile = "report.md";

// Makes a folder, and takes away again whatever part of it stays empty.
class ReportFolder {
 public:
  ReportFolder(Path path, std::vector<std::string> keep) : path_(std::move(path)), keep_(std::move(keep)) {
    if (path_.empty()) fail<UsageError>("the report's folder has no name. Give one.");
    std::error_code error;
    Path partial;
    for (const Path& part : path_) {
      partial /= part;
      if (std::filesystem::create_directory(partial, error)) made_.push_front(partial);
      if (error) break;
    }
    if (!error) return;
    remove_empty();
    fail("cannot make the folder {}: {}. Choose another one.", path_.string(), error.message());
  }
  ReportFolder(const ReportFolder&) = delete;
  ReportFolder& operator=(const ReportFolder&) = delete;
  ~ReportFolder() {
    files_.clear();
    remove_empty();
  }

  void add(const char* name, std::string_view contents) {
    const Path path = path_ / name;
    std::error_code absent;
    for (const std::string& input : keep_)
      if (std::filesystem::equivalent(path, input, absent) || path.lexically_normal() == Path(input).lexically_normal())
        fail("the report's {} would replace {}. Choose another folder.", name, input);
    files_.emplace_back(path).append(contents);
  }

  std::vector<std::string> commit() {
    std::vector<std::string> names;
    for (OutputFile& file : files_) {
      file.commit();
      names.push_back(file.path().string());
    }
    return names;
  }

 private:
  void remove_empty() const {
    std::error_code not_empty;
    for (const Path& part : made_) std::filesystem::remove(part, not_empty);
  }

  Path path_;
  std::vector<std::string> keep_;
  std::deque<Path> made_;  // the deepest first
  std::deque<OutputFile> files_;
};

std::vector<const report::Chart*> every_chart() {
  std::vector<const report::Chart*> charts;
  charts.reserve(report::kCaseCharts.size() + 1);
  for (const report::Chart& chart : report::kCaseCharts) charts.push_back(&chart);
  charts.push_back(&report::kLayerChart);
  return charts;
}

ReportSummary summary_of(const report::Content& content) {
  ReportSummary summary{.warnings = content.warnings, .console_text = report::console_text(content)};
  std::ranges::transform(content.findings, std::back_inserter(summary.conclusion), report::finding_text);
  return summary;
}

}  // namespace

ReportSummary summarize_results(const std::vector<ResultFile>& results) {
  return summary_of(report::compose(report::merge_results(results)));
}

ReportSummary write_report(const std::vector<ResultFile>& results, const Path& folder, ReportFormats formats) {
  constexpr double kChartWidth = 760;  // as wide as a README on GitHub
  const report::Results merged = report::merge_results(results);
  const report::Content content = report::compose(merged);
  std::vector<std::string> inputs;
  std::ranges::transform(results, std::back_inserter(inputs), &ResultFile::name);

  ReportFolder output(folder, inputs);
  if (formats.html) output.add(kHtmlFile, report::html_page(content, merged));
  std::vector<const report::Chart*> drawn;
  for (const report::Chart* chart : every_chart()) {
    const std::string svg = chart->svg(merged, kChartWidth);
    if (svg.empty()) continue;
    output.add(chart->file, svg);
    drawn.push_back(chart);
  }
  if (formats.markdown) output.add(kMarkdownFile, report::markdown_page(content, drawn));
  ReportSummary summary = summary_of(content);
  summary.files = output.commit();
  return summary;
}

void check_report_folder(const Path& folder, const std::vector<std::string>& keep) {
  ReportFolder trial(folder, keep);
  for (const char* name : {kHtmlFile, kMarkdownFile}) trial.add(name, "\n");
  for (const report::Chart* chart : every_chart()) trial.add(chart->file, "\n");
}

}  // namespace planish
