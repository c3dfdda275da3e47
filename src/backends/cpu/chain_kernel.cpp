// A chain goes through its steps with a few hundred elements at a time.

#include <sstream>

#include "backends/cpu/element_chain.h"
#include "backends/cpu/element_loops.h"
#include "backends/cpu/kernels.h"

namespace planish::cpu {
namespace {

class ChainKernel final : public Kernel {
 public:
  ChainKernel(const Node& node, const KernelContext& context) : isa_(context.isa), op_(*node.op.as<ElementChain>()) {
    std::istringstream functions(op_.functions);
    for (std::string function; functions >> function;) {
      const ElementLoop* loop = find_element_loop(function, DType::f32);
      steps_.push_back({loop, loop ? ActivationKind::identity : Activation{function}.kind()});
    }
  }

  std::string name() const override { return "Chain"; }

  void run(const KernelCall& call) const override {
    const TensorView& out = call.outputs[0];
    std::array<PerAxis, kTensors> strides{};
    strides.back() = strides_at_rank(out.shape, out.shape.size());
    for (size_t index = 0; index < call.inputs.size(); ++index)
      strides[index] = strides_at_rank(call.inputs[index].shape, out.shape.size());
    const Walk<kTensors> walk(out.shape, strides);
    walk.for_each_run(call.threads, [&](const Walk<kTensors>::Offsets& at, int64_t count) {
      for (int64_t done = 0; done < count; done += kPiece) {
        Sources sources;
        for (size_t index = 0; index < call.inputs.size(); ++index) {
          const int64_t first = at[index] + std::max<int64_t>(op_.first_columns[index], 0);
          sources[index] = {call.inputs[index].as<float>() + first + done * walk.steps()[index],
                            walk.steps()[index] != 0};
        }
        run_steps(sources, call.inputs.size(), std::min(kPiece, count - done), out.as<float>() + at.back() + done);
      }
    });
  }

 private:
  static constexpr size_t kTensors = ElementChain::kMaxOperands + 1;
  static constexpr int64_t kPiece = 256;

  struct Step {
    const ElementLoop* loop;  // null for an activation
    ActivationKind activation;
  };
  struct Source {
    const float* data;
    bool advances;
  };
  using Sources = std::array<Source, ElementChain::kMaxOperands + ElementChain::kMaxSteps>;

  void run_steps(Sources& sources, size_t operands, int64_t count, float* out) const {
    alignas(kLineBytes) float results[ElementChain::kMaxSteps][kPiece];
    for (size_t index = 0; index < steps_.size(); ++index) {
      const Source a = sources[op_.sources[2 * index]];
      const Source b = sources[op_.sources[2 * index + 1]];
      float* y = index + 1 == steps_.size() ? out : results[index];
      const bool advances = a.advances || b.advances;
      if (const Step& step = steps_[index]; step.loop)
        step.loop->run({isa_, a.data, b.data, y, advances ? count : 1, a.advances, b.advances});
      else
        isa_.activate(step.activation, a.data, advances ? count : 1, y);
      sources[operands + index] = {y, advances};
    }
  }

  const Isa& isa_;
  ElementChain op_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<KernelEntry> chain_kernels() { return {{ElementChain::kName, construct<ChainKernel>}}; }

}  // namespace planish::cpu
