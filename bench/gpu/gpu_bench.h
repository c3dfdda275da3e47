#pragma once

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "base/json.h"

namespace planish::bench {

inline constexpr int kRounds = 7;

struct Machine {
  /// Shrinks every size, to try the program itself on the emulated GPU. Its times then mean nothing.
  bool is_small = false;
  ThreadPool threads{0};
  CpuBackend cpu{threads};
  CudaBackend cuda{cpu, threads};
};

Tensor random_normal(std::vector<int64_t> shape, float deviation, uint64_t seed);
/// As `quantize` writes them, and such that a product keeps its input's size.
Constant random_int4(int64_t rows, int64_t columns, uint64_t seed, ThreadPool& threads);

// Each result has `passed`, which is about its outputs. A figure beside a target has `meets_target`.
OrderedJson time_products(Machine& machine);
OrderedJson compare_models(Machine& machine);
OrderedJson time_model(Machine& machine);

}  // namespace planish::bench
