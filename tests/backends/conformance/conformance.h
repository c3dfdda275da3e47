#pragma once

#include "backends/cpu/packed_weight.h"
#include "compiler/compile.h"
#include "ops/numbers.h"
#include "support/graphs.h"

// Holds every back end, instruction set and encoding to the operators' definitions.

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

struct Target {
  std::string name;
  std::function<std::shared_ptr<Backend>(ThreadPool&)> make;
  /// What a launch adds to the gap by computing in less than f32. Null if none does.
  float (*rounding_of)(const Launch&) = nullptr;

  static std::string test_name(const testing::TestParamInfo<Target>& info) {
    std::string name = info.param.name;
    std::ranges::replace(name, '-', '_');
    return name;
  }
  friend std::ostream& operator<<(std::ostream& out, const Target& target) { return out << target.name; }
};

class Conformance : public testing::TestWithParam<Target> {
 protected:
  Backend& backend() { return *backend_; }
  bool is_cpu() const { return backend_->name() == "cpu"; }

  void expect_defined_result(const TestGraph& g, float gap = kFloatGap) {
    const auto program = compile(g.graph.clone(), *backend_);
    for (const Launch& launch : program->launches) gap += GetParam().rounding_of ? GetParam().rounding_of(launch) : 0;
    Executor executor(program, test_threads());
    const Views actual = executor.run(std::vector<TensorView>(g.inputs.begin(), g.inputs.end()));
    for (size_t index = 0; const Tensor& expected : run_as_defined(g.graph, g.inputs))
      EXPECT_LE(relative_gap(values_of(actual[index++].copy()), values_of(expected)), gap) << text_of(g.graph);
  }
  std::vector<Tensor> run(const TestGraph& g) { return run_once(g.graph.clone(), g.inputs, *backend_, test_threads()); }

  /// Without transfers. None may be a fallback, or be left to a device's host.
  std::vector<std::string> kernel_names(const TestGraph& g) {
    const auto program = compile(g.graph.clone(), *backend_);
    std::vector<std::string> names;
    for (const Launch& launch : program->launches) {
      EXPECT_FALSE(launch.is_fallback || launch.is_left_to_host) << program->text();
      if (launch.stream != Stream::transfer && launch.name() != "Pin") names.push_back(launch.name());
    }
    return names;
  }
  size_t launches(const TestGraph& g) { return kernel_names(g).size(); }
  /// For fusions that only the CPU has.
  void expect_cpu_kernels(const TestGraph& g, const testing::Matcher<std::vector<std::string>>& names) {
    EXPECT_THAT(kernel_names(g), is_cpu() ? names : testing::_) << text_of(g.graph);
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
  std::shared_ptr<Backend> backend_ = GetParam().make(test_threads());
};

}  // namespace planish
