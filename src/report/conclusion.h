#pragma once

#include "report/results.h"

namespace planish::report {

/// Taken for a speed whose own noise was not measured.
inline constexpr double kAssumedSpread = 0.05;

struct Finding {
  std::string topic;
  std::string figure;
  std::string text;
  bool is_alarming = false;
};

std::vector<Finding> conclude(const Results& results);
/// "Topic: figure. Text"
std::string finding_text(const Finding& finding);

}  // namespace planish::report
