#pragma once

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/emulated.h"
#include "compiler/compile.h"
#include "ops/numbers.h"
#include "support/graphs.h"

namespace planish {

// Sums of up to a thousand f32 terms in another order, and Highway's exp at 1 ulp, stay far below this.
inline constexpr float kFloatGap = 2e-5F;

inline int64_t up_to(int64_t most) { return 1 + static_cast<int64_t>(test_random()() % most); }

/// As `quantize` writes them: no two neighbours sum to more than the limit, and many reach it.
inline Constant random_bytes_in_pairs(int64_t rows, int64_t columns) {
  const Constant weight = random_weight(rows, columns, Encoding::byte_weights());
  std::vector<uint8_t> codes(columns);
  for (int64_t row = 0; row < rows; ++row) {
    weight->read_codes(row, codes.data());
    for (int64_t i = 1; i < columns; i += 2)
      codes[i] =
          std::clamp(codes[i - 1] + codes[i], 256 - cpu::kLargestBytePair, 256 + cpu::kLargestBytePair) - codes[i - 1];
    weight->write_codes(row, codes.data());
  }
  return weight;
}

class Conformance : public testing::TestWithParam<size_t> {
 protected:
  void expect_defined_result(const TestGraph& g, float gap = kFloatGap) {
    const std::vector<Tensor> expected = run_as_defined(g.graph, g.inputs);
    const std::vector<Tensor> actual = run(g);
    for (size_t index = 0; index < expected.size(); ++index)
      EXPECT_LE(relative_gap(values_of(actual[index]), values_of(expected[index])), gap) << text_of(g.graph);
  }
  std::vector<Tensor> run(const TestGraph& g) { return run_once(g.graph.clone(), g.inputs, backend_, test_threads()); }
  size_t launches(const TestGraph& g) {
    const auto program = compile(g.graph.clone(), backend_);
    for (const Launch& launch : program->launches) EXPECT_FALSE(launch.is_fallback) << program->text();
    return program->launches.size();
  }
  std::vector<std::string> kernel_names(const TestGraph& g) {
    const auto program = compile(g.graph.clone(), backend_);
    std::vector<std::string> names;
    for (const Launch& launch : program->launches) names.push_back(launch.name());
    return names;
  }

  /// With no fallback, each element lies within `share` of its own size plus `floor`. NaNs and infinities must agree.
  void expect_each_element(const TestGraph& g, double share = 0, double floor = 0) {
    launches(g);
    const std::vector<Tensor> expected = run_as_defined(g.graph, g.inputs);
    const std::vector<Tensor> actual = run(g);
    for (size_t index = 0; index < expected.size(); ++index) {
      ASSERT_EQ(actual[index].shape(), expected[index].shape());
      if (!is_float(expected[index].dtype())) {
        EXPECT_TRUE(load<int64_t>(TensorView(actual[index])) == load<int64_t>(TensorView(expected[index])))
            << "output " << index << " of\n"
            << text_of(g.graph);
        continue;
      }
      const std::vector<double> found = load<double>(TensorView(actual[index]));
      for (size_t i = 0; const double wanted : load<double>(TensorView(expected[index]))) {
        const double value = found[i++];
        if (value == wanted || (std::isnan(value) && std::isnan(wanted))) continue;
        ASSERT_TRUE(std::isfinite(wanted) && std::abs(value - wanted) <= share * std::abs(wanted) + floor)
            << value << " instead of " << wanted << " at " << i - 1 << " in output " << index << " of\n"
            << text_of(g.graph);
      }
    }
  }

 private:
  CpuBackend backend_{test_threads(), cpu::tested_isas()[GetParam()]};
};

}  // namespace planish
