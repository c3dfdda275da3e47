#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace planish {

struct OperatorTime {
  std::string name;
  bool is_fallback = false;  ///< A slow reference kernel stood in for a missing one.
  int64_t calls = 0;
  double seconds = 0;
  /// The work of all its calls. A multiply-add is two operations.
  double float_operations = 0;
  double integer_operations = 0;
  double bytes = 0;
  /// The time that this work takes at the machine's peaks, over `seconds`. Data in a cache can take it past 1.
  std::optional<double> share_of_peak;
  /// The peak that accounts for most of that time: "float", "integer" or "memory". Empty if there is no share.
  std::string bound_by;
};

struct OperatorCall {
  std::string name;
  std::string label;         ///< A weight that it reads, or the value that it makes.
  double start_seconds = 0;  ///< Since profiling began.
  double seconds = 0;
};

/// As measured on a model's threads. 0 if unknown.
struct MachinePeaks {
  double float_operations_per_s = 0;
  double integer_operations_per_s = 0;
  double bytes_per_s = 0;
};

}  // namespace planish
