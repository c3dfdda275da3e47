#include "comm/join.h"

#include <mutex>
#include <numeric>

#include "base/error.h"
#include "base/system.h"
#include "comm/thread_links.h"

namespace planish::comm {
namespace {

OpenProcesses* load_mpi_plug_in() try {
  return reinterpret_cast<OpenProcesses*>(load_symbol("libplanish_mpi.so", kOpenProcessesSymbol));
} catch (const Error& error) {
  fail(
      "MPI cannot be loaded: {}. Install Open MPI, and planish-mpi if planish came as a .deb. A build from source "
      "needs its headers (libopenmpi-dev) first.",
      error.what());
}

std::shared_ptr<Processes> processes() {
  static const std::shared_ptr<Processes> all(load_mpi_plug_in()(), [](Processes*) {});
  return all;
}

std::vector<int> ranks_below(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace

void require_mpi() { load_mpi_plug_in(); }

std::shared_ptr<Group> whole_job() {
  if (launched_rank().size == 1) return nullptr;
  static const std::shared_ptr<Group> group = [] {
    const std::shared_ptr<Processes> all = processes();
    if (all->size() != launched_rank().size)
      fail("{} processes were started, but MPI sees {}. Use the mpirun of the MPI that planish was built with.",
           launched_rank().size, all->size());
    return std::make_shared<Group>(all, "job", ranks_below(all->size()), all->rank());
  }();
  return group;
}

std::shared_ptr<Group> join_processes(const std::string& name, int rank, int size) {
  if (size == 1) return std::make_shared<Group>();
  const int started = launched_rank().size;
  if (size > started)
    fail("rank_size is {}, but {} process{} started. Use `mpirun -n {}`, or COMM_MULTI_THREAD for threads.", size,
         started, started == 1 ? " was" : "es were", size);
  if (size < started && name.empty())
    fail("rank_size is {} of {} processes. Give each such group a comm_domain of its own.", size, started);

  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<Group>> groups;
  std::unique_lock lock(mutex);
  std::shared_ptr<Group>& group = groups[name];
  if (!group) {
    lock.unlock();  // another thread may be needed to complete another domain
    const auto stranger = [](int peer) { return peer < 0 ? "another rank" : fmt::format("process {}", peer); };
    const std::vector<int> members = processes()->meet(name, rank, size, patience(usual_longest_wait(), stranger));
    lock.lock();
    group = std::make_shared<Group>(processes(), "domain " + name, members, rank);
  }
  if (group->rank() != rank || group->size() != size)
    fail("this process is rank {} of {} in the domain '{}', and cannot also be rank {} of {}. Use another comm_domain.",
         group->rank(), group->size(), name, rank, size);
  return group;
}

std::shared_ptr<Group> join_threads(const std::string& name, int rank, int size) {
  return std::make_shared<Group>(link_thread(name, rank, size), name, ranks_below(size), rank);
}

}  // namespace planish::comm
