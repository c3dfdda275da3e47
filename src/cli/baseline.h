#pragma once

#include "report/report.h"

namespace planish::cli {

/// Earlier results of `bench`, which new ones must keep up with.
class Baseline {
 public:
  /// Throws unless it was measured with those settings, and warns if on another machine.
  Baseline(const Path& file, const OrderedJson& settings, const OrderedJson& machine);

  /// Adds `baseline` to each result that has a counterpart, and describes those that regressed. Throws if none has one.
  std::vector<std::string> mark(OrderedJson& results, const std::string& device) const;

 private:
  ResultFile file_;
};

}  // namespace planish::cli
