#pragma once

#include "report/results.h"

namespace planish::report {

inline constexpr size_t kMostCases = 2000;
inline constexpr size_t kMostLayers = 100'000;
inline constexpr size_t kMostMeasures = 200;

struct Machine {
  std::string processor;  ///< With its instruction set and threads. Empty if it was not recorded.
  std::string memory, system, device;
};

struct FileCase {
  Case measured;
  std::string workload, unit;
};

/// One file's contents, in a form that all kinds share.
struct FileResults {
  std::string name;
  ResultKind kind;
  std::string origin;  ///< The command, the date, versions and settings.
  Machine machine;
  std::string reference;
  std::vector<FileCase> cases;
  std::optional<Quantization> quantization;
  std::vector<std::string> faulty_fields;
};

/// Adds to `measures` those that are new.
FileResults read_results(const ResultFile& file, std::vector<Measure>& measures);

}  // namespace planish::report
