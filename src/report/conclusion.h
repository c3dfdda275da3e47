#pragma once

#include "report/results.h"

namespace planish::report {

/// Taken for a speed whose own noise was not measured.
inline constexpr double kAssumedSpread = 0.05;

struct Finding {
  std::string topic;
  std::string figure;
  std::vector<std::string> sentences;  ///< The first says whose figure it is.
  bool is_alarming = false;
};

std::vector<Finding> conclude(const Results& results);
/// On one line.
std::string finding_text(const Finding& finding);

}  // namespace planish::report
