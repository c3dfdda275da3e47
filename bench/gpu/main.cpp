// The measurements of scripts/gpu-check. Each prints one JSON object.

#include "base/error.h"
#include "gpu_bench.h"

namespace planish::bench {
namespace {

OrderedJson describe_card(Machine& machine) {
  const cuda::GpuFacts& gpu = machine.cuda.gpu();
  return {{"passed", true},
          {"name", gpu.name},
          {"capability", gpu.capability},
          {"multiprocessors", gpu.multiprocessors},
          {"memory_bytes", gpu.memory},
          {"copy_bytes_per_s", machine.is_small ? 0 : machine.cuda.measure_peaks(machine.threads).bytes_per_s}};
}

int run(const std::vector<std::string>& arguments) {
  const std::map<std::string, OrderedJson (*)(Machine&)> steps{
      {"card", describe_card}, {"agreement", compare_models}, {"products", time_products}, {"model", time_model}};
  const bool is_small = arguments.size() == 2 && arguments[1] == "--small";
  if (arguments.size() != 1U + is_small || !steps.contains(arguments[0]))
    fail("usage: gpu_bench card|agreement|products|model [--small]");
  Machine machine{is_small};
  const OrderedJson result = steps.at(arguments[0])(machine);
  fmt::print("{}\n", json_text(result));
  return result["passed"] == true ? 0 : 1;
}

}  // namespace
}  // namespace planish::bench

int main(int argc, char** argv) {
  try {
    return planish::bench::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
