#pragma once

#include "report/charts.h"
#include "report/content.h"

namespace planish::report {

/// One file, with its charts, styles and script inside.
std::string html_page(const Content& content, const Results& results);
/// It links to the files of these charts.
std::string markdown_page(const Content& content, const std::vector<const Chart*>& charts);
std::string console_text(const Content& content);

}  // namespace planish::report
