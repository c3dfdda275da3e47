// A 4-bit Linear, with its preparing and finishing launches, against a bare f16 product of cuBLASLt.

#include "base/progress.h"
#include "compiler/compile.h"
#include "eval/timing.h"
#include "gpu_bench.h"
#include "ops/builder.h"
#include "ops/layers.h"

namespace planish::bench {
namespace {

/// Both sides replay one graph of so many products. The 4-bit ones take turns at two matrices, each beyond the cache.
int products_in_graph(const Machine& machine) { return machine.is_small ? 4 : 64; }

std::shared_ptr<std::byte> random_halves(Queue& queue, int64_t count) {
  const Tensor some = converted(random_normal({std::min<int64_t>(count, 1 << 22)}, 0.02F, 1), DType::f16);
  const std::shared_ptr<std::byte> memory = queue.allocate(2 * count, Queue::Memory::device);
  for (int64_t first = 0; first < count; first += some.size())
    queue.copy(Stream::compute, memory.get() + 2 * first, some.data(), 2 * std::min(some.size(), count - first));
  queue.finish();
  return memory;
}

class F16Products {
 public:
  F16Products(Machine& machine, int64_t rows, int64_t outputs, int64_t inputs)
      : queue_(machine.cuda.device().make_queue()),
        weight_(random_halves(*queue_, outputs * inputs)),
        x_(random_halves(*queue_, rows * inputs)),
        out_(random_halves(*queue_, rows * outputs)) {
    const auto launch = [&] {
      for (int count = 0; count < products_in_graph(machine); ++count)
        static_cast<cuda::GpuQueue&>(*queue_).launch(cuda::GemmJob{DType::f16,
                                                                   DType::f16,
                                                                   rows,
                                                                   outputs,
                                                                   inputs,
                                                                   {x_.get(), inputs},
                                                                   {weight_.get(), inputs, true},
                                                                   out_.get(),
                                                                   outputs,
                                                                   1,
                                                                   false,
                                                                   true});
    };
    launch();
    recording_ = queue_->record(launch);
  }

  void run() {
    queue_->replay(*recording_);
    queue_->finish();
  }

 private:
  std::unique_ptr<Queue> queue_;
  std::shared_ptr<std::byte> weight_, x_, out_;
  std::unique_ptr<Queue::Recording> recording_;
};

// Each has an input of its own, or they would be fused.
Graph separate_products(std::span<const Constant> weights, int64_t rows, int count) {
  Graph graph;
  for (int index = 0; index < count; ++index) {
    const Constant& weight = weights[index % weights.size()];
    Value* x = graph.add_input("x", {DType::f32, {rows, weight->columns()}});
    graph.add_output("y", graph.add(Linear{}, {x, graph.add_constant("", weight)}));
  }
  return graph;
}

OrderedJson time_product(Machine& machine, CudaBackend& backend, std::span<const Constant> weights, int64_t rows) {
  const int count = products_in_graph(machine);
  const Tensor x = random_normal({rows, weights[0]->columns()}, 1, 2);
  Executor executor(compile(separate_products(weights, rows, count), backend, {0, true}), machine.threads);
  const Tensor on_device = executor.zeros_for(0, x.shape());
  executor.copy(on_device.data(), x.data(), x.bytes());
  const std::vector inputs(count, TensorView(on_device));
  F16Products peer(machine, rows, weights[0]->rows(), weights[0]->columns());

  std::vector<double> ours, theirs, ratios;
  Views results;
  for (int round = -3; round < kRounds; ++round) {
    const Stopwatch watch;
    results = executor.run(inputs);
    const double between = watch.seconds();
    peer.run();
    if (round < 0) continue;
    theirs.push_back(1e6 * (watch.seconds() - between) / count);
    ours.push_back(1e6 * between / count);
    ratios.push_back(theirs.back() / ours.back());
  }

  const Tensor expected = run_once(separate_products(weights, rows, 1), {x}, machine.cpu, machine.threads)[0];
  const Tensor actual(DType::f32, expected.shape());
  executor.copy(actual.data(), results[0].data, actual.bytes());
  const double error = relative_difference(actual.values<float>(), expected.values<float>());
  return {{"outputs", weights[0]->rows()},
          {"inputs", weights[0]->columns()},
          {"batch", rows},
          {"microseconds", percentile(ours, 0.5)},
          {"cublas_f16_microseconds", percentile(theirs, 0.5)},
          {"ratio", percentile(ratios, 0.5)},
          {"output_error", error},
          {"passed", error < 0x1p-11}};  // the inputs are rounded to f16, and nothing else is
}

}  // namespace

OrderedJson time_products(Machine& machine) {
  const int64_t narrow = machine.is_small ? 256 : 8192;
  const int64_t wide = machine.is_small ? 896 : 28672;
  OrderedJson result{{"passed", true}, {"meets_target", true}};
  for (const auto& [outputs, inputs] : {std::pair{wide, narrow}, {narrow, wide}}) {
    const std::array weights{random_int4(outputs, inputs, 1, machine.threads),
                             random_int4(outputs, inputs, 2, machine.threads)};
    const auto keeps_them_packed = compile(separate_products(weights, 1, 2), machine.cuda);
    for (const auto& [rows, target] : {std::pair{1, 2.8}, {16, 2.3}, {64, 0}, {128, 0}}) {
      OrderedJson entry = time_product(machine, machine.cuda, weights, rows);
      if (target > 0) entry["target"] = target;
      if (entry["ratio"] < target) result["meets_target"] = false;
      result["cases"].push_back(entry);
    }
    for (const bool uses_tensor_cores : {false, true}) {
      CudaBackend forced(machine.cpu, machine.threads, {.one_row_uses_tensor_cores = uses_tensor_cores});
      OrderedJson entry = time_product(machine, forced, weights, 1);
      entry["tensor_cores"] = uses_tensor_cores;
      result["cases"].push_back(entry);
    }
  }
  result["passed"] =
      std::ranges::all_of(result["cases"], [](const OrderedJson& entry) { return entry["passed"] == true; });
  return result;
}

}  // namespace planish::bench
