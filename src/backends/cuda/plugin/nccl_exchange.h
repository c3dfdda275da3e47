#pragma once

#include "backends/cuda/plugin/handles.h"

// Gpu's calls for several ranks, on NCCL.

namespace planish::cuda {

std::string nccl_obstacle();
std::string make_nccl_ticket();
void* join_nccl(const std::string& ticket, int rank, int size);
void exchange_by_nccl(const ExchangeJob& job, cudaStream_t stream);

}  // namespace planish::cuda
