#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace planish {

std::string_view planish_version();

/// Empty counts as unset.
std::optional<std::string> environment(const char* name);

/// $HOME or, as services have none, the account's folder.
Path home_folder();

/// This process among those that mpirun started.
struct LaunchedRank {
  int rank = 0;
  int size = 1;
  /// The same among those on this machine.
  int local_rank = 0;
  int local_size = 1;
};
LaunchedRank launched_rank();

/// The least of the physical cores that this process may use and its container's quota; at least 1. Under mpirun it is
/// no more than an equal share of the machine.
int default_thread_count();

/// How many cores these logical CPUs are on. One whose topology is hidden counts as a core.
int physical_cores(const std::vector<int>& cpus, const Path& root = "/");

/// The tightest CPU quota on this process's cgroup (v1 or v2) and its ancestors, rounded down; at least 1.
/// `root` stands for "/", so that tests can supply their own /proc and /sys.
std::optional<int> cgroup_cpu_quota(const Path& root = "/");

/// The least of the machine's memory, the container's limit and `ulimit -m`.
uint64_t memory_limit(const Path& root = "/");

uint64_t peak_resident_bytes();
/// Starts the peak afresh from what is resident now.
void reset_peak_resident_bytes();

std::string cpu_name();
/// As its driver names it, or empty.
std::string first_nvidia_gpu();
/// "Linux 6.1.0 x86_64"
std::string system_name();

/// Loads a shared library for good, from beside libplanish or from the system's paths. Throws the loader's message.
void* load_symbol(const char* library, const char* symbol);

}  // namespace planish
