#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace planish {

std::string_view planish_version();

/// Empty counts as unset.
std::optional<std::string> environment(const char* name);

/// $HOME or, as services have none, the account's folder.
Path home_folder();

/// The least of the CPUs that this process may use and its container's quota; at least 1.
int default_thread_count();

/// The tightest CPU quota on this process's cgroup (v1 or v2) and its ancestors, rounded down; at least 1.
/// `root` stands for "/", so that tests can supply their own /proc and /sys.
std::optional<int> cgroup_cpu_quota(const Path& root = "/");

/// The machine's memory or, if that is less, the container's limit.
uint64_t memory_limit(const Path& root = "/");

uint64_t peak_resident_bytes();
/// Starts the peak afresh from what is resident now.
void reset_peak_resident_bytes();

std::string cpu_name();

}  // namespace planish
