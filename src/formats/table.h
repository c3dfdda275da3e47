#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace planish {

/// A CSV or TSV file with a header, as people and spreadsheets save it. Empty rows and titles above the header are
/// left out.
class Table {
 public:
  static constexpr uint64_t kMaxBytes = 256'000'000;
  explicit Table(const Path& path);

  const std::string& name() const { return name_; }
  const std::vector<std::string>& header() const { return rows_[0].cells; }
  int64_t size() const { return std::ssize(rows_) - 1; }
  /// The column with the first of these names that there is, in any letter case. Throws if two have it.
  std::optional<size_t> column(std::initializer_list<std::string_view> names) const;
  /// Throws if several could be it.
  std::optional<size_t> label_column() const;

  const std::string& text(int64_t row, size_t column) const { return rows_[row + 1].cells[column]; }
  /// Throws unless it is one.
  double number(int64_t row, size_t column) const;
  /// "line 3 of a.csv"
  std::string place(int64_t row) const;

  struct Row {
    int64_t line;
    std::vector<std::string> cells;
  };

 private:
  std::string name_;
  bool has_decimal_commas_ = false;
  std::vector<Row> rows_;
};

}  // namespace planish
