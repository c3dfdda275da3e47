// The least that a back end is, as CONTRIBUTING.md describes it. What it lacks is decomposed or runs as defined.

#include "compiler/compile.h"
#include "support/graphs.h"

namespace planish {
namespace {

class SiluKernel final : public Kernel {
 public:
  std::string name() const override { return "small silu"; }
  void run(const KernelCall& call) const override {
    const float* x = call.inputs[0].as<float>();
    std::transform(x, x + call.inputs[0].size(), call.outputs[0].as<float>(),
                   [](float value) { return value / (1 + std::exp(-value)); });
  }
};

class SmallBackend final : public Backend {
 public:
  std::string name() const override { return "small"; }
  void fuse(Graph&) const override {}
  bool supports(const Node& node) const override {
    const auto* activation = node.op.as<Activation>();
    return activation && activation->function == "silu" && node.inputs[0]->type.dtype == DType::f32;
  }
  std::unique_ptr<Kernel> make_kernel(const Node&) override { return std::make_unique<SiluKernel>(); }
};

TEST(SmallBackend, RunsAWholeModelWithOneKernel) {
  const Graph model = tiny_language_model(2);
  SmallBackend backend;
  const auto program = compile(model.clone(), backend);
  EXPECT_EQ(std::ranges::count(program->launches, false, &Launch::is_fallback), 2);
  const std::vector<Tensor> ids{random_ids(2, 5)};
  EXPECT_LT(
      relative_gap(values_of(run_once(program, ids, test_threads())[0]), values_of(run_as_defined(model, ids)[0])),
      1e-5);
}

}  // namespace
}  // namespace planish
