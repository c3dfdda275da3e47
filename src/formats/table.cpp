#include "formats/table.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/strings.h"

namespace planish {
namespace {

using TableRows = std::vector<Table::Row>;

class CellReader {
 public:
  CellReader(std::string_view text, char separator, bool is_quoted = false)
      : rest_(text), separator_(separator), quotes_all_(is_quoted) {}

  TableRows read(size_t limit) {
    TableRows rows;
    while (!rest_.empty() && rows.size() < limit) {
      Table::Row row{line_};
      for (char end = separator_; end == separator_;) {
        row.cells.push_back(next_cell(rows.empty()));
        end = rest_.empty() ? '\n' : rest_[0];
        rest_.remove_prefix(rest_.empty() ? 0 : 1);
      }
      ++line_;
      if (std::ranges::any_of(row.cells, [](const std::string& cell) { return !cell.empty(); }))
        rows.push_back(std::move(row));
      check_interrupt();
    }
    return rows;
  }

 private:
  std::string next_cell(bool is_in_first_row) {
    const std::array ends{separator_, '\n'};
    const std::string_view raw = rest_.substr(0, rest_.find_first_of({ends.data(), ends.size()}));
    if (trimmed(raw).starts_with('"'))
      if (std::optional<std::string> cell = quoted_cell(raw.find('"'), is_in_first_row)) return *cell;
    rest_.remove_prefix(raw.size());
    return std::string(trimmed(raw));
  }

  // Many tab-separated files have no quoting, and sentences that start with a quotation mark. So there, unless the
  // header is quoted, a cell counts as quoted only if it doubles a mark within its own line.
  std::optional<std::string> quoted_cell(size_t at, bool is_in_first_row) {
    const bool is_wary = separator_ == '\t' && !quotes_all_ && !is_in_first_row;
    std::string cell;
    for (++at; at < rest_.size() && (rest_[at] != '"' || rest_.substr(at, 2) == R"("")"); ++at) {
      if (is_wary && (rest_[at] == '\n' || rest_[at] == '\t')) return std::nullopt;
      cell += rest_[at];
      at += rest_[at] == '"';
    }
    if (at == rest_.size()) return std::nullopt;
    at = std::min(rest_.find_first_not_of(' ', at + 1), rest_.size());
    if (at < rest_.size() && rest_[at] != separator_ && rest_[at] != '\n') return std::nullopt;
    if (is_wary && cell.find('"') == std::string::npos) return std::nullopt;
    quotes_all_ |= is_in_first_row;
    line_ += std::ranges::count(cell, '\n');
    rest_.remove_prefix(at);
    return cell;
  }

  std::string_view rest_;
  char separator_;
  int64_t line_ = 1;
  bool quotes_all_;
};

size_t filled_width(const Table::Row& row) {
  size_t width = row.cells.size();
  while (row.cells[width - 1].empty()) --width;
  return width;
}

// A point would then separate thousands, or come from another convention.
std::optional<double> with_decimal_comma(std::string cell) {
  if (cell.find('.') != std::string::npos) return std::nullopt;
  std::ranges::replace(cell, ',', '.');
  return parse_number(cell);
}

// The commonest number of cells, and how many rows have it.
std::pair<size_t, int64_t> usual_width(const TableRows& rows) {
  std::map<size_t, int64_t> counts{{1, 0}};
  for (const Table::Row& row : rows) ++counts[filled_width(row)];
  return *std::ranges::max_element(counts, {}, [](const auto& entry) { return std::pair{entry.second, entry.first}; });
}

// The one that gives most rows one width. A header settles it for decimal commas, which fit two separators.
// Nothing for a single column.
std::optional<char> separator_of(std::string_view text) {
  constexpr size_t kSampledRows = 50;
  std::optional<char> best;
  int64_t best_count = 0;
  for (const char separator : {'\t', ';', ',', '|'}) {
    const TableRows rows = CellReader(text, separator).read(kSampledRows);
    const auto [width, count] = usual_width(rows);
    if (width == 1 || count <= best_count || 2 * count <= std::ssize(rows)) continue;
    best = separator;
    best_count = count;
  }
  return best;
}

}  // namespace

Table::Table(const Path& path) : name_(path.string()) {
  const std::string text = read_text_file(path, kMaxBytes);
  if (text.find('\0') != std::string::npos)
    fail("{} holds zero bytes, so it is UTF-16 or not text at all. Save it as UTF-8 CSV.", name_);
  const std::optional<char> separator = separator_of(text);
  // With a single column, only the file's name tells whether quotation marks belong to the text.
  const bool is_quoted = !separator && lower_case(path.extension().string()) == ".csv";
  rows_ = CellReader(text, separator.value_or('\t'), is_quoted).read(SIZE_MAX);
  if (!rows_.empty() && rows_[0].cells[0].starts_with("sep=")) rows_.erase(rows_.begin());  // Excel's hint
  const size_t width = usual_width(rows_).first;
  rows_.erase(rows_.begin(), std::ranges::find_if(rows_, [&](const Row& row) { return filled_width(row) >= width; }));
  if (rows_.size() < 2) fail("{} has no rows under a header. Give a table with both.", name_);
  if (std::ranges::any_of(header(), [](const std::string& cell) { return parse_number(cell).has_value(); }) &&
      !label_column())
    fail("line {} of {} holds numbers where the header should be. Name the columns.", rows_[0].line, name_);
  const size_t columns = filled_width(rows_[0]);
  for (Row& row : rows_) {
    if (filled_width(row) > columns || row.cells.size() < columns)
      fail("line {} of {} has {} cells and the header {}. Mend the line, or quote a cell that holds the separator.",
           row.line, name_, filled_width(row), columns);
    row.cells.resize(columns);
    for (const std::string& cell : row.cells)
      has_decimal_commas_ |= separator == ';' && cell.find(',') != std::string::npos && with_decimal_comma(cell);
  }
}

std::optional<size_t> Table::column(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    const auto has_name = [&](const std::string& cell) { return lower_case(cell) == lower_case(name); };
    const int64_t count = std::ranges::count_if(header(), has_name);
    if (count > 1) fail("{} has {} columns called {}. Keep one.", name_, count, name);
    if (count) return std::ranges::find_if(header(), has_name) - header().begin();
  }
  return std::nullopt;
}

std::optional<size_t> Table::label_column() const {
  if (const std::optional<size_t> sure = column({"label", "labels", "target"})) return sure;
  // These are also the names of features.
  const std::optional<size_t> first = column({"class", "score", "y"});
  if (const std::optional<size_t> last = column({"y", "score", "class"}); last != first)
    fail("{} has the columns {} and {}. Call the one with the labels label.", name_, header()[first.value_or(0)],
         header()[last.value_or(0)]);
  return first;
}

double Table::number(int64_t row, size_t column) const {
  const std::string& cell = text(row, column);
  if (const std::string word = lower_case(cell); word == "true" || word == "false") return word == "true";
  const std::optional<double> value = has_decimal_commas_ ? with_decimal_comma(cell) : parse_number(cell);
  if (!value)
    fail("{} has '{}' under {}, where a plain number such as 1234{}5 is needed.", place(row), cell, header()[column],
         has_decimal_commas_ ? ',' : '.');
  return *value;
}

std::string Table::place(int64_t row) const { return fmt::format("line {} of {}", rows_[row + 1].line, name_); }

}  // namespace planish
