// NCCL between processes on one machine. Messages are files in the folder that the unique id names.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "backends/cuda/emulated/machine.h"
#include "base/dtype.h"

struct ncclComm {
  std::filesystem::path folder;
  int rank;
  int size;
  std::vector<int> sent = std::vector<int>(size);
  std::vector<int> received = std::vector<int>(size);

  std::string name_of(int from, int to, int number) const {
    return folder / (std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number));
  }

  void send(int peer, const void* data, size_t bytes) {
    const std::string name = name_of(rank, peer, sent[peer]++);
    std::ofstream(name + ".part").write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
    std::filesystem::rename(name + ".part", name);
  }

  void receive(int peer, void* data, size_t bytes) {
    const std::string name = name_of(peer, rank, received[peer]++);
    while (!std::filesystem::exists(name)) usleep(100);
    planish::cuda::emulated::demand(std::filesystem::file_size(name) == bytes, "NCCL's ranks disagree about a size");
    std::ifstream(name).read(static_cast<char*>(data), static_cast<std::streamsize>(bytes));
    std::filesystem::remove(name);
  }
};

namespace planish::cuda::emulated {
namespace {

/// Within a group, all is sent before anything is awaited.
thread_local std::vector<std::function<void()>> grouped_receives;

template <class Visit>
void with_nccl_type(ncclDataType_t type, const Visit& visit) {
  if (type == ncclFloat32) return visit(float{}, float{});
  if (type == ncclFloat16) return visit(Half{}, float{});
  if (type == ncclBfloat16) return visit(BFloat16{}, float{});
  if (type == ncclInt8) return visit(int8_t{}, __int128_t{});
  if (type == ncclInt32) return visit(int32_t{}, __int128_t{});
  demand(type == ncclInt64, "that type is not emulated");
  visit(int64_t{}, __int128_t{});
}

ncclResult_t submit_on(cudaStream_t stream, std::initializer_list<const void*> buffers, std::function<void()> work) {
  for (const void* buffer : buffers)
    demand(kind_of(buffer, 0) == MemoryKind::device, "NCCL was given the host's memory");
  return submit(stream, std::move(work)) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

// Each rank sends each other one `count` elements, `step` further on for each.
void reduce_among(ncclComm& ranks, const void* from, void* to, size_t count, size_t step, ncclDataType_t type,
                  ncclRedOp_t op) {
  with_nccl_type(type, [&]<class T, class Wide>(T, Wide) {
    for (int peer = 0; peer < ranks.size; ++peer)
      ranks.send(peer, static_cast<const T*>(from) + peer * step, count * sizeof(T));
    std::vector<T> part(count);
    std::vector<Wide> totals(count);
    for (int peer = 0; peer < ranks.size; ++peer) {
      ranks.receive(peer, part.data(), count * sizeof(T));
      std::ranges::transform(totals, part, totals.begin(), [&](Wide a, T element) {
        const auto b = static_cast<Wide>(element);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
        return peer == 0        ? b
               : op == ncclSum  ? a + b
               : op == ncclProd ? a * b
               : op == ncclMax  ? std::max(a, b)
                                : std::min(a, b);
      });
    }
    std::ranges::transform(totals, static_cast<T*>(to), [](Wide total) { return static_cast<T>(total); });
  });
}

}  // namespace
}  // namespace planish::cuda::emulated

namespace emulated = planish::cuda::emulated;

#pragma GCC visibility push(default)
extern "C" {

const char* ncclGetErrorString(ncclResult_t) { return "an emulated error"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  const std::string pattern = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
  *uniqueId = {};
  pattern.copy(uniqueId->internal, sizeof uniqueId->internal - 1);
  return mkdtemp(uniqueId->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  *comm = new ncclComm{commId.internal, rank, nranks};
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return emulated::submit_on(stream, {sendbuff, recvbuff},
                             [=] { emulated::reduce_among(*comm, sendbuff, recvbuff, count, 0, datatype, op); });
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return emulated::submit_on(stream, {sendbuff, recvbuff}, [=] {
    emulated::reduce_among(*comm, sendbuff, recvbuff, recvcount, recvcount, datatype, op);
  });
}

// The calls that only move elements take bytes.
ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  if (datatype != ncclUint8) return ncclInvalidArgument;
  return emulated::submit_on(stream, {sendbuff, recvbuff}, [=] {
    for (int peer = 0; peer < comm->size; ++peer) comm->send(peer, sendbuff, sendcount);
    for (int peer = 0; peer < comm->size; ++peer)
      comm->receive(peer, static_cast<char*>(recvbuff) + peer * sendcount, sendcount);
  });
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  if (datatype != ncclUint8) return ncclInvalidArgument;
  return emulated::submit_on(stream, {sendbuff, recvbuff}, [=] {
    for (int peer = 0; comm->rank == root && peer < comm->size; ++peer) comm->send(peer, sendbuff, count);
    comm->receive(root, recvbuff, count);
  });
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  if (datatype != ncclUint8) return ncclInvalidArgument;
  return emulated::submit_on(stream, {sendbuff}, [=] { comm->send(peer, sendbuff, count); });
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  if (datatype != ncclUint8) return ncclInvalidArgument;
  emulated::grouped_receives.emplace_back(
      [=] { emulated::submit_on(stream, {recvbuff}, [=] { comm->receive(peer, recvbuff, count); }); });
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  for (const std::function<void()>& receive : std::exchange(emulated::grouped_receives, {})) receive();
  return ncclSuccess;
}
}
#pragma GCC visibility pop
