#pragma once

#include <string>

#include "planish/model.h"

/// What the command needs beyond include/planish. The two are shipped together, so this is no promise.
namespace planish::command_host {

/// The hidden command through which benchmark() calls the function below.
inline constexpr const char* kJobCommand = "bench-job";
/// Does the job that the file describes, and writes the reply in its place.
PLANISH_API void run_benchmark_job(const std::string& file);

/// Those that it is read from; none if it cannot be.
PLANISH_API std::vector<std::string> files_of(const std::string& model, const RuntimeOptions& runtime);

PLANISH_API std::string instruction_set();

/// The version, and then what this build finds on this machine.
PLANISH_API std::string version_text();

}  // namespace planish::command_host
