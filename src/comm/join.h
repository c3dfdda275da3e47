#pragma once

#include "comm/group.h"

namespace planish::comm {

/// Throws unless MPI can be loaded. Does not start it.
void require_mpi();

/// All the processes that mpirun started. Null if it started no more than this one.
std::shared_ptr<Group> whole_job();

/// Waits for the `size` processes that give the same name.
std::shared_ptr<Group> join_processes(const std::string& name, int rank, int size);

/// The ranks are threads of this process.
std::shared_ptr<Group> join_threads(const std::string& name, int rank, int size);

}  // namespace planish::comm
