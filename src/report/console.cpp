#include <fmt/format.h>

#include "base/plain_text.h"
#include "report/formats.h"

namespace planish::report {
namespace {

std::string console_table(const Table& table) {
  std::vector<std::vector<std::string>> rows(2 + table.rows.size());
  std::vector<bool> is_left;
  for (size_t index = 0; index < table.columns.size(); ++index) {
    const Column& column = table.columns[index];
    if (column.is_detail) continue;
    rows[0].push_back(column.title);
    rows[1].push_back(column.unit);
    for (size_t row = 0; row < table.rows.size(); ++row) rows[2 + row].push_back(table.rows[row][index].text);
    is_left.push_back(column.is_text);
  }
  return table_text(rows, is_left);
}

}  // namespace

std::string console_text(const Content& content) {
  std::string text;
  for (const Finding& finding : content.findings) {
    text += fmt::format("{}: {}\n", finding.topic, finding.figure);
    for (const std::string& sentence : finding.sentences) text += fmt::format("  {}\n", sentence);
  }
  for (const Table& table : content.tables) text += fmt::format("\n{}\n{}", table.caption, console_table(table));
  if (!content.notes.empty() || !content.key.empty()) text += "\n";
  for (const std::vector<Note>* notes : {&content.notes, &content.key})
    for (const Note& note : *notes) text += fmt::format("{}: {}\n", note.subject, note.text);
  return text;
}

}  // namespace planish::report
