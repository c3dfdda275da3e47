#include "backends/cuda/plugin/nccl_exchange.h"

#ifdef PLANISH_NCCL_LIBRARY

#include <nccl.h>

#include "backends/cuda/plugin/optional_library.h"

namespace planish::cuda {
namespace {

const OptionalLibrary& nccl_library() {
  static const OptionalLibrary library{PLANISH_NCCL_LIBRARY, "NCCL 2.10 or later"};
  return library;
}

#define PLANISH_CALL_NCCL(function, ...) \
  check_nccl(PLANISH_FUNCTION_OF(nccl_library(), function)(__VA_ARGS__), #function)

void check_nccl(ncclResult_t status, const char* function) {
  if (status != ncclSuccess)
    throw Error(std::string("NCCL failed in ") + function + ": " +
                PLANISH_FUNCTION_OF(nccl_library(), ncclGetErrorString)(status) + ". NCCL_DEBUG=WARN shows why.");
}

ncclDataType_t nccl_type(DType dtype) {
  if (dtype <= DType::bf16) return std::array{ncclFloat32, ncclFloat16, ncclBfloat16}[static_cast<int>(dtype)];
  return dtype == DType::i8 ? ncclInt8 : dtype == DType::i32 ? ncclInt32 : ncclInt64;
}

}  // namespace

std::string nccl_obstacle() { return nccl_library().obstacle; }

std::string make_nccl_ticket() {
  ncclUniqueId id;
  PLANISH_CALL_NCCL(ncclGetUniqueId, &id);
  return {id.internal, sizeof id.internal};
}

void* join_nccl(const std::string& ticket, int rank, int size) {
  const OnOwnCard card;
  ncclUniqueId id{};
  ticket.copy(id.internal, sizeof id.internal);
  ncclComm_t ranks = nullptr;
  PLANISH_CALL_NCCL(ncclCommInitRank, &ranks, size, id, rank);
  return ranks;
}

void exchange_by_nccl(const ExchangeJob& job, cudaStream_t stream) {
  using enum comm::Exchange::Kind;
  const comm::Exchange& exchange = job.exchange;
  auto* const ranks = static_cast<ncclComm_t>(job.ranks);
  const ncclRedOp_t join = std::array{ncclSum, ncclProd, ncclMax, ncclMin}[static_cast<int>(exchange.reduction)];
  const auto* from = static_cast<const std::byte*>(exchange.from);
  auto* to = static_cast<std::byte*>(exchange.to);
  const size_t bytes = exchange.count * job.element_bytes;
  if (exchange.kind == all_reduce)
    return PLANISH_CALL_NCCL(ncclAllReduce, from, to, exchange.count, nccl_type(exchange.dtype), join, ranks, stream);
  if (exchange.kind == reduce_scatter)
    return PLANISH_CALL_NCCL(ncclReduceScatter, from, to, exchange.count / job.size, nccl_type(exchange.dtype), join,
                             ranks, stream);
  if (exchange.kind == broadcast)
    return PLANISH_CALL_NCCL(ncclBroadcast, from, to, bytes, ncclUint8, exchange.root, ranks, stream);
  if (exchange.kind == all_gather && exchange.starts.empty())
    return PLANISH_CALL_NCCL(ncclAllGather, from, to, bytes, ncclUint8, ranks, stream);

  const bool gathers = exchange.kind == all_gather;
  const auto start = [&](int rank) {
    return gathers ? exchange.starts[rank] * job.element_bytes : bytes / job.size * rank;
  };
  PLANISH_CALL_NCCL(ncclGroupStart, );
  for (int rank = 0; rank < job.size; ++rank) {
    const size_t part = start(rank + 1) - start(rank);
    PLANISH_CALL_NCCL(ncclSend, from + (gathers ? 0 : start(rank)), gathers ? bytes : part, ncclUint8, rank, ranks,
                      stream);
    PLANISH_CALL_NCCL(ncclRecv, to + start(rank), part, ncclUint8, rank, ranks, stream);
  }
  PLANISH_CALL_NCCL(ncclGroupEnd, );
}

}  // namespace planish::cuda

#else

namespace planish::cuda {

std::string nccl_obstacle() { return "planish was built without nccl.h"; }
std::string make_nccl_ticket() { throw Error(nccl_obstacle()); }
void* join_nccl(const std::string&, int, int) { throw Error(nccl_obstacle()); }
void exchange_by_nccl(const ExchangeJob&, cudaStream_t) { throw Error(nccl_obstacle()); }

}  // namespace planish::cuda

#endif
