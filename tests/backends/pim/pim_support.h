#pragma once

#include "backends/cpu/cpu_backend.h"
#include "backends/pim/pim_backend.h"
#include "support/graphs.h"

namespace planish::pim {

inline int random_between(int least, int most) { return std::uniform_int_distribution(least, most)(test_random()); }

/// A possible one, with HBM-PIM's proportions to within a factor of two or so.
inline Hardware random_device() {
  Hardware device{.channels = random_between(1, 12),
                  .bank_groups = random_between(1, 4),
                  .banks_per_group = 2 * random_between(1, 3),
                  .columns = 16 * random_between(3, 5),
                  .registers = 1 << random_between(0, 4),
                  .instructions = 8 * random_between(2, 6)};
  Timing& t = device.timing;
  for (int* cycles : {&t.WL, &t.burst, &t.tRTRS, &t.tRCD_read, &t.tRCD_write, &t.tRP, &t.tRRD_S, &t.tFAW, &t.tWR,
                      &t.tWTR_S, &t.tRTP, &t.tRFC})
    *cycles = random_between((*cycles + 1) / 2, 2 * *cycles);
  t.RL = t.WL + random_between(0, 15);
  t.tCCD_S = t.burst + random_between(0, 1);
  t.tCCD_L = t.tCCD_S + random_between(0, 3);
  t.tRRD_L = t.tRRD_S + random_between(0, 4);
  t.tWTR_L = t.tWTR_S + random_between(0, 6);
  t.tRAS = std::max(t.tRCD_read, t.tRCD_write) + random_between(0, 25);
  t.tRC = t.tRAS + t.tRP + random_between(0, 4);
  t.fence = random_between(0, 1) * random_between(0, 20);
  return device;
}

struct Simulated {
  std::vector<Tensor> results;
  PimReport report;
};

inline Simulated simulate(const Graph& graph, const std::vector<Tensor>& inputs, const char* offload = "all",
                          const Hardware& device = {}) {
  ThreadPool threads(2);
  CpuBackend host(threads);
  PimBackend backend(host, device, offload);
  backend.start_timeline();
  std::vector<Tensor> results = run_once(graph.clone(), inputs, backend, threads);
  return {std::move(results), backend.report()};
}

inline Term input_like(Graph& graph, const Tensor& tensor) {
  return {&graph, graph.add_input(fmt::format("x{}", graph.inputs().size()),
                                  {DType::f32, {tensor.shape().begin(), tensor.shape().end()}})};
}

inline Term times(Term x, const Tensor& weight, Term bias = {}) { return x.apply(Linear{}, x.constant(weight), bias); }

}  // namespace planish::pim
