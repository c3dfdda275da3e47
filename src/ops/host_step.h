#pragma once

#include <atomic>
#include <functional>

#include "ir/op.h"

namespace planish {

/// Bookkeeping that the host does as the graph runs, such as checking lengths and turning them into a table. Its errors
/// reach the user as they are. Files never hold it.
struct HostStep {
  static constexpr std::string_view kName = "HostStep";
  static constexpr OpTraits kTraits{.variadic = true};

  Types results;
  std::function<void(Views in, Views out)> body;
  /// Tells it from other steps on the same operands.
  int64_t serial = next_serial++;

  void fields(auto visit) { visit("serial", serial); }
  Types infer(OperandTypes) const { return results; }
  void evaluate(Views in, Views out) const { body(in, out); }

  static inline std::atomic<int64_t> next_serial;
};

}  // namespace planish
