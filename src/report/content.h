#pragma once

#include "report/conclusion.h"

// What a report says. The formats only lay it out.

namespace planish::report {

struct Column {
  std::string title, unit;
  bool is_text = false;
  bool is_detail = false;  ///< A terminal has no room for it.
};

struct Cell {
  std::string text;
  Figure order;  ///< What to sort by, if not the text.
};

struct Table {
  std::string caption;
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows;
};

struct Content {
  std::string title;
  std::vector<Finding> findings;
  std::vector<std::string> warnings;
  std::vector<Table> tables;
  std::vector<Note> notes;  ///< Those that the tables' remarks point to.
  std::vector<Note> key;    ///< How to read the tables.
  std::vector<Table> layer_tables;
  std::vector<Note> sources;
};

Content compose(const Results& results);

}  // namespace planish::report
