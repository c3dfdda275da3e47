#include <fmt/format.h>

#include "base/strings.h"
#include "report/formats.h"
#include "report/wording.h"

namespace planish::report {
namespace {

// Also against GitHub's own additions: maths, emoji and bare links.
std::string markdown_escaped(std::string_view text) {
  std::string escaped;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const bool is_within_word = at + 1 < text.size() && text[at + 1] != ' ';
    if (std::string_view("\\`*_[]|~#$@").find(c) != std::string_view::npos || (c == ':' && is_within_word) ||
        (c == '.' && at >= 3 && lower_case(text.substr(at - 3, 3)) == "www"))
      escaped += '\\';
    escaped += c == '"' ? "\"" : markup_escaped({&c, 1});
  }
  return escaped;
}

std::string markdown_table(const Table& table) {
  constexpr size_t kMostRows = 2000;  // GitHub shows no file of much more
  std::string titles = "|", rule = "|";
  for (const Column& column : table.columns) {
    titles +=
        fmt::format(" {} |", markdown_escaped(column.title + (column.unit.empty() ? "" : " (" + column.unit + ")")));
    rule += column.is_text ? "---|" : "--:|";
  }
  std::string text = titles + "\n" + rule + "\n";
  for (size_t row = 0; row < std::min(table.rows.size(), kMostRows); ++row) {
    for (const Cell& cell : table.rows[row]) text += fmt::format("| {} ", markdown_escaped(cell.text));
    text += "|\n";
  }
  if (table.rows.size() > kMostRows)
    text += fmt::format("\nThese are the first {}; the HTML page has all.\n", kMostRows);
  return text + "\n";
}

std::string markdown_notes(const std::vector<Note>& notes) {
  std::string text;
  for (const Note& note : notes)
    text += fmt::format("- **{}**: {}\n", markdown_escaped(note.subject), markdown_escaped(note.text));
  return text;
}

}  // namespace

std::string markdown_page(const Content& content, const std::vector<const Chart*>& charts) {
  std::string text = fmt::format("# {}\n\n## Conclusion\n\n", markdown_escaped(content.title));
  for (const Finding& finding : content.findings)
    text += fmt::format("- **{}: {}.** {}\n", markdown_escaped(finding.topic), markdown_escaped(finding.figure),
                        markdown_escaped(joined(finding.sentences, " ")));
  for (const std::string& warning : content.warnings)
    text += fmt::format("\n> **Warning:** {}\n", markdown_escaped(warning));
  text += charts.empty() ? "\n" : "\n## Charts\n\n";
  for (const Chart* chart : charts) text += fmt::format("![{}]({})\n\n", chart->title, chart->file);
  text += "## Results\n\n";
  for (const Table& table : content.tables)
    text += fmt::format("*{}*\n\n{}", markdown_escaped(table.caption), markdown_table(table));
  text += markdown_notes(content.notes) + markdown_notes(content.key);
  if (!content.layer_tables.empty()) text += "\n## Layers\n\n";
  for (const Table& table : content.layer_tables)
    text += fmt::format("<details><summary>{}</summary>\n\n{}</details>\n", markup_escaped(table.caption),
                        markdown_table(table));
  return text + "\n## Sources\n\n" + markdown_notes(content.sources);
}

}  // namespace planish::report
