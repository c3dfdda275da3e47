#include "base/system.h"

#include "base/error.h"

#include <dlfcn.h>
#include <pwd.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

namespace planish {
namespace {

// The folders whose limits bind this process. In a container only the upper ones may exist.
std::vector<Path> cgroup_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    folders.push_back(root / "sys/fs/cgroup" / (unified ? "" : controller));
    for (const Path& part : Path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

// "max", -1 and a missing file all mean no limit, and give 0.
int64_t next_limit(std::istream& stream) {
  int64_t value = 0;
  return stream >> value && value > 0 ? value : 0;
}

int64_t limit_in(const Path& file) {
  std::ifstream stream(file);
  return next_limit(stream);
}

std::string proc_field(const char* file, std::string_view key) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (!line.starts_with(key)) continue;
    const size_t value = line.find_first_not_of(" \t:", key.size());
    return value == std::string::npos ? "" : line.substr(value);
  }
  return "";
}

std::vector<int> allowed_cpus() {
  constexpr int kMostCpus = 8192;  // Linux's own limit; the call fails if the mask is smaller than the kernel's
  std::array<cpu_set_t, kMostCpus / CPU_SETSIZE> mask{};
  const bool is_known = sched_getaffinity(0, sizeof mask, mask.data()) == 0;
  const auto online = static_cast<int>(std::thread::hardware_concurrency());
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMostCpus; ++cpu)
    if (is_known ? CPU_ISSET_S(cpu, sizeof mask, mask.data()) : cpu < online) cpus.push_back(cpu);
  return cpus;
}

}  // namespace

std::string_view planish_version() { return PLANISH_VERSION; }

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value && *value ? std::optional<std::string>(value) : std::nullopt;
}

Path home_folder() {
  if (const auto home = environment("HOME")) return *home;
  const passwd* account = getpwuid(getuid());
  return account ? account->pw_dir : "/";
}

std::optional<int> cgroup_cpu_quota(const Path& root) {
  std::optional<int> least;
  const auto consider = [&](int64_t quota, int64_t period) {
    if (quota == 0 || period == 0) return;
    const int cpus = static_cast<int>(std::clamp<int64_t>(quota / period, 1, 1 << 20));
    least = std::min(least.value_or(cpus), cpus);
  };
  for (const Path& folder : cgroup_folders(root, "cpu")) {
    std::ifstream unified(folder / "cpu.max");
    const int64_t quota = next_limit(unified);
    consider(quota, next_limit(unified));
    consider(limit_in(folder / "cpu.cfs_quota_us"), limit_in(folder / "cpu.cfs_period_us"));
  }
  return least;
}

int physical_cores(const std::vector<int>& cpus, const Path& root) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string name = "cpu" + std::to_string(cpu);
    std::string siblings;
    std::ifstream(root / "sys/devices/system/cpu" / name / "topology/thread_siblings_list") >> siblings;
    cores.insert(siblings.empty() ? name : siblings);
  }
  return static_cast<int>(cores.size());
}

LaunchedRank launched_rank() {
  const auto number = [](const char* open_mpi, const char* mpich, int least) {
    return std::max(least, std::atoi(environment(open_mpi).value_or(environment(mpich).value_or("")).c_str()));
  };
  return {number("OMPI_COMM_WORLD_RANK", "PMI_RANK", 0), number("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", 1),
          number("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", 0),
          number("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", 1)};
}

// A core's second thread shares its vector units, and every job would wait for the slower of the two.
int default_thread_count() {
  const int neighbours = launched_rank().local_size;
  int cores = physical_cores(allowed_cpus());
  if (neighbours > 1) {
    std::vector<int> all(sysconf(_SC_NPROCESSORS_ONLN));
    std::iota(all.begin(), all.end(), 0);
    cores = std::min(cores, physical_cores(all) / neighbours);
  }
  return std::max(1, std::min(cores, cgroup_cpu_quota().value_or(INT_MAX) / neighbours));
}

uint64_t memory_limit(const Path& root) {
  int64_t least = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (rlimit asked{}; getrlimit(RLIMIT_RSS, &asked) == 0) least = std::min<uint64_t>(least, asked.rlim_cur);
  for (const Path& folder : cgroup_folders(root, "memory"))
    for (const char* file : {"memory.max", "memory.limit_in_bytes"})
      if (const int64_t limit = limit_in(folder / file)) least = std::min(least, limit);
  return least;
}

uint64_t peak_resident_bytes() {
  return std::strtoull(proc_field("/proc/self/status", "VmHWM").c_str(), nullptr, 10) * 1024;
}

void reset_peak_resident_bytes() { std::ofstream("/proc/self/clear_refs") << "5"; }

void* load_symbol(const char* library, const char* symbol) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  void* address = handle ? dlsym(handle, symbol) : nullptr;
  if (!address) fail("{}", dlerror());
  return address;
}

std::string first_nvidia_gpu() {
  std::error_code absent;
  const std::set<Path> gpus(std::filesystem::directory_iterator("/proc/driver/nvidia/gpus", absent), {});
  return gpus.empty() ? "" : proc_field((*gpus.begin() / "information").c_str(), "Model");
}

std::string system_name() {
  utsname names{};
  uname(&names);
  return fmt::format("{} {} {}", +names.sysname, +names.release, +names.machine);
}

std::string cpu_name() {
  const std::string name = proc_field("/proc/cpuinfo", "model name");
  return name.empty() ? "unknown CPU" : name;
}

}  // namespace planish
