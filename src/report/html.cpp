#include <fmt/format.h>

#include "report/embedded.h"
#include "report/formats.h"
#include "report/wording.h"

namespace planish::report {
namespace {

std::string element(std::string_view tag, std::string_view text) {
  return text.empty() ? "" : fmt::format("<{0}>{1}</{0}>", tag, markup_escaped(text));
}

std::string html_findings(const Content& content) {
  std::string html;
  for (const std::string& warning : content.warnings)
    html += fmt::format("<p class=\"warning\"><b>Warning:</b> {}</p>\n", markup_escaped(warning));
  html += "<div class=\"findings\">\n";
  for (const Finding& finding : content.findings) {
    std::string sentences;
    for (const std::string& sentence : finding.sentences) sentences += element("p", sentence);
    html += fmt::format("<article{}>{}{}{}</article>\n", finding.is_alarming ? " class=\"alarming\"" : "",
                        element("h3", finding.topic), element("strong", finding.figure), sentences);
  }
  return html + "</div>\n";
}

// Drawn twice, since a wide chart would shrink to unreadable text on a phone.
std::string html_figure(const Chart& chart, const Results& results) {
  constexpr double kWide = 620, kNarrow = 340;
  const std::string wide = chart.svg(results, kWide);
  if (wide.empty()) return "";
  return fmt::format("<figure><div class=\"wide\">{}</div><div class=\"narrow\">{}</div></figure>\n", wide,
                     chart.svg(results, kNarrow));
}

std::string html_table(const Table& table) {
  const auto alignment = [](const Column& column) { return column.is_text ? " class=\"text\"" : ""; };
  std::string html = fmt::format("<div class=\"scroll\" tabindex=\"0\"><table aria-label=\"{}\">\n<thead><tr>",
                                 markup_escaped(table.caption));
  for (const Column& column : table.columns)
    html += fmt::format("<th scope=\"col\"{}><button>{}{}</button></th>", alignment(column),
                        element("span", column.title), element("small", column.unit));
  html += "</tr></thead>\n<tbody>\n";
  for (const std::vector<Cell>& row : table.rows) {
    html += "<tr>";
    for (size_t index = 0; const Cell& cell : row)
      html += fmt::format("<td{}{}>{}</td>", alignment(table.columns[index++]),
                          cell.order ? fmt::format(" data-order=\"{}\"", *cell.order) : "", markup_escaped(cell.text));
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string html_notes(const std::vector<Note>& notes) {
  std::string items;
  for (const Note& note : notes)
    items += fmt::format("<li>{}: {}</li>\n", element("b", note.subject), markup_escaped(note.text));
  return items.empty() ? "" : "<ul>\n" + items + "</ul>\n";
}

std::string html_layers(const Content& content, const Results& results) {
  constexpr size_t kMostOpenRows = 1000;  // a browser takes seconds to lay out a much longer table
  std::string tables;
  for (const Table& table : content.layer_tables)
    tables += fmt::format("<details{}>{}\n{}</details>\n", table.rows.size() <= kMostOpenRows ? " open" : "",
                          element("summary", table.caption), html_table(table));
  return fmt::format("<h2>Layers</h2>\n<div class=\"layers\">\n{}<div>{}</div></div>\n",
                     html_figure(kLayerChart, results), tables);
}

}  // namespace

std::string html_page(const Content& content, const Results& results) {
  std::string body = "<header><p>planish report</p>" + element("h1", content.title) + "</header>\n";
  body += "<h2>Conclusion</h2>\n" + html_findings(content);
  std::string figures;
  for (const Chart& chart : kCaseCharts) figures += html_figure(chart, results);
  if (!figures.empty()) body += "<h2>Charts</h2>\n<div class=\"charts\">\n" + figures + "</div>\n";
  body += "<h2>Results</h2>\n";
  for (const Table& table : content.tables)
    body += fmt::format("<p class=\"caption\">{}</p>\n{}", markup_escaped(table.caption), html_table(table));
  body += html_notes(content.notes) + html_notes(content.key);
  if (!content.layer_tables.empty()) body += html_layers(content, results);
  body += "<h2>Sources</h2>\n" + html_notes(content.sources);
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
{}
<style>
{}</style>
</head>
<body>
{}<script>
{}</script>
</body>
</html>
)",
                     element("title", content.title), kPageCss, body, kPageScript);
}

}  // namespace planish::report
