// Runs one of the five workloads on simulated processing-in-memory hardware, from C++.
//
//   python examples/pim/workloads.py rnnt --save rnnt.planish
//   build/pim_example rnnt rnnt.planish

#include <planish/model.h>

#include <algorithm>
#include <iostream>
#include <random>

namespace {

planish::Tensor random_input(planish::DType dtype, const std::vector<int64_t>& shape) {
  std::mt19937 random(0);  // NOLINT(cert-msc*): every run should give the same figures
  planish::Tensor tensor(dtype, shape);
  if (dtype == planish::DType::i64)
    std::ranges::generate(tensor.values<int64_t>(), [&] { return std::uniform_int_distribution(4, 31'999)(random); });
  else
    std::ranges::generate(tensor.values<float>(), [&] { return std::normal_distribution<float>()(random); });
  return tensor;
}

void simulate(const std::string& file, const std::vector<int64_t>& shape) {
  planish::Model model(file, {.runtime = {.backend = "pim"}});
  const planish::ModelInfo info = model.info();
  const auto outputs = model.run({{info.inputs.at(0).name, random_input(info.inputs.at(0).dtype, shape)}});
  std::cout << outputs.at(info.outputs.at(0).name).size() << " tokens\n";

  const planish::PimReport report = model.pim_report();
  for (const planish::PimLayer& layer : report.layers)
    if (layer.is_offloaded) std::cout << layer.name << ": " << layer.calls << " calls in memory\n";
  std::cout << "simulated cycles: " << report.total_cycles << ", and " << report.host_only_cycles
            << " on the host alone\n";
}

}  // namespace

int main(int count, char** arguments) try {
  const std::map<std::string, std::vector<int64_t>> shapes{{"rnnt", {341, 1, 240}},
                                                           {"gnmt", {1, 12}},
                                                           {"hwr", {1, 1, 1024, 128}},
                                                           {"transformer", {1, 11}},
                                                           {"switch", {2, 13}}};
  if (count != 3 || !shapes.contains(arguments[1])) {
    std::cerr << "usage: pim_example rnnt|gnmt|hwr|transformer|switch FILE\n";
    return 2;
  }
  simulate(arguments[2], shapes.at(arguments[1]));
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
