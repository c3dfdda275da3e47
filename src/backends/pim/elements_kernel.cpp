#include "backends/pim/codegen/cost_model.h"
#include "backends/pim/kernels.h"

namespace planish::pim {
namespace {

// Further rounds take further launches, which keeps their room in the banks small.
constexpr int64_t kRoundsInLaunch = 256;
constexpr int64_t kUsualLength = 64;

Index usual_shape(const Value& value) {
  Index shape;
  for (const Dim& dim : value.shape()) shape.push_back(dim.known().value_or(kUsualLength));
  return shape;
}

/// A formula on operands of certain shapes.
struct SizedFormula {
  SizedFormula(const Hardware& device, const Formula& formula, const std::vector<Index>& operands, const Index& result)
      : code(device, formula, operands, result), work{.bytes_written = 2 * element_count(result)} {
    for (const Index& operand : operands) work.bytes_read += 2 * element_count(operand);
    work.operations = static_cast<double>(element_count(result) * (std::ssize(formula) - std::ssize(operands)));
    const auto estimate_of = [&](int64_t rounds) {
      ScriptWriter writer(device);
      code.add_to(writer, static_cast<int>(rounds));
      return estimate_launch(device, writer.finish());
    };
    const int64_t whole_launches = code.rounds() / kRoundsInLaunch;
    if (whole_launches) estimate += static_cast<double>(whole_launches) * estimate_of(kRoundsInLaunch);
    if (code.rounds() % kRoundsInLaunch) estimate += estimate_of(code.rounds() % kRoundsInLaunch);
  }

  static SizedFormula usual(const Hardware& device, const Formula& formula, const Values& operands,
                            const Value& result) {
    std::vector<Index> shapes;
    for (const Value* operand : operands) shapes.push_back(usual_shape(*operand));
    Index shape = usual_shape(result);
    // Many open lengths would make it larger than any real tensor.
    if (std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies{}) > 1e10) {
      shape = {int64_t{1} << 30};
      shapes.assign(shapes.size(), shape);
    }
    return {device, formula, shapes, shape};
  }

  FormulaCode code;
  HostWork work;
  double estimate = 0;
};

/// In f32. Tells whether FP16 could have held every number on the way.
const char* evaluate_formula(const Formula& formula, const std::vector<Tensor>& operands, const TensorView& result) {
  std::vector<std::vector<float>> stack;
  const char* hazard = nullptr;
  for (const int64_t entry : formula) {
    if (entry >= 0) {
      stack.emplace_back(operands[entry].values<float>().begin(), operands[entry].values<float>().end());
    } else if (entry == kRelu) {
      for (float& value : stack.back()) value = value < 0 ? 0 : value;
    } else {
      std::vector<float>& first = stack[stack.size() - 2];
      std::ranges::transform(first, stack.back(), first.begin(),
                             [&](float a, float b) { return entry == kSum ? a + b : a * b; });
      stack.pop_back();
    }
    const float largest = largest_magnitude(stack.back());
    if (largest > 0 && largest < kSmallestNormalHalf) hazard = reasons::kMayUnderflow;
    if (largest >= kSafeInHalves) hazard = reasons::kMayOverflow;
  }
  std::ranges::copy(stack[0], result.as<float>());
  return hazard;
}

class ElementsKernel final : public PlacingKernel {
 public:
  ElementsKernel(Machine& machine, const Node& node)
      : machine_(machine),
        formula_(node.op.as<Elements>()->formula),
        layer_(node.outputs[0]->name),
        usual_(SizedFormula::usual(machine.simulator.device(), formula_, node.inputs, *node.outputs[0])) {}

  std::string name() const override { return std::string(Elements::kName); }
  std::string listing() const override {
    return usual_.code.microkernel(static_cast<int>(std::min(usual_.code.rounds(), kRoundsInLaunch))).listing;
  }

  void run(const KernelCall& call) const override {
    const TensorView& result = call.outputs[0];
    std::vector<Index> shapes;
    std::vector<Tensor> operands;
    for (const TensorView& input : call.inputs) {
      shapes.emplace_back(input.shape.begin(), input.shape.end());
      operands.push_back(broadcast_to(input, result.shape));
    }
    if (!last_ || last_->shapes != shapes)
      last_.emplace(Prepared{
          shapes, {machine_.simulator.device(), formula_, shapes, {result.shape.begin(), result.shape.end()}}});
    Timeline& timeline = machine_.timeline;
    Placed placed{layer_, "Elements", reasons::kAsked, last_->sized.work};
    if (machine_.offload == Offload::gainful) {
      const char* hazard = evaluate_formula(formula_, operands, result);
      placed.reason = !gains() ? reasons::kTransfers : hazard ? hazard : reasons::kFaster;
      if (placed.reason != reasons::kFaster) {
        timeline.await(call.inputs);
        return timeline.run_on_host(placed);
      }
    }
    for (int64_t round = 0; round < last_->sized.code.rounds(); round += kRoundsInLaunch)
      run_launch(call, operands, round);
    machine_.check_finite({result.as<float>(), static_cast<size_t>(result.size())}, layer_);
    timeline.run_on_device({&placed, 1}, costs(), last_->sized.estimate, call.outputs);
  }

 private:
  struct Launch {
    FormulaCode::Job job;
    PreparedScript prepared;
  };
  struct Prepared {
    std::vector<Index> shapes;
    SizedFormula sized;
    std::map<int64_t, Launch> launches;  // by their rounds
  };

  const Launch& launch_from(int64_t first_round) const {
    const int64_t rounds = std::min(last_->sized.code.rounds() - first_round, kRoundsInLaunch);
    if (const auto found = last_->launches.find(rounds); found != last_->launches.end()) return found->second;
    ScriptWriter writer(machine_.simulator.device());
    const FormulaCode::Job job = last_->sized.code.add_to(writer, static_cast<int>(rounds));
    return last_->launches.emplace(rounds, Launch{job, machine_.simulator.prepare(writer.finish())}).first->second;
  }

  std::vector<const LaunchCost*> costs() const {
    std::vector<const LaunchCost*> all;
    for (int64_t round = 0; round < last_->sized.code.rounds(); round += kRoundsInLaunch)
      all.push_back(&launch_from(round).prepared.cost);
    return all;
  }

  bool gains() const {
    if (last_->sized.estimate >= machine_.timeline.estimate_on_host(last_->sized.work)) return false;
    int64_t cycles = 0;
    for (const LaunchCost* cost : costs()) cycles += cost->total().cycles;
    return cycles < machine_.timeline.time_on_host(last_->sized.work).cycles;
  }

  void run_launch(const KernelCall& call, const std::vector<Tensor>& operands, int64_t first_round) const {
    const FormulaCode& code = last_->sized.code;
    const Launch& launch = launch_from(first_round);
    const FormulaCode::Job& job = launch.job;
    const int64_t units = machine_.simulator.device().units();
    const auto for_each_column = [&](int channel, const auto& body) {
      for (int64_t round = 0; round < job.rounds; ++round)
        for (int column = 0; column < code.width(); ++column)
          if (const auto [first, count] = code.elements_at(first_round + round, channel, column); count > 0)
            body(round, column, first, count);
    };
    const auto fill = [&](int channel, Half* bursts) {
      for_each_column(channel, [&](int64_t round, int column, int64_t first, int count) {
        for (int64_t slot = round * std::ssize(code.uploaded()); const int operand : code.uploaded())
          convert_elements(&operands[operand].values<float>()[first], DType::f32,
                           bursts + (job.first_operand + (slot++ * code.width() + column) * units) * kLanes, DType::f16,
                           count);
        for (int64_t burst = job.first_scalar + round * std::ssize(code.scalars()); const int operand : code.scalars())
          bursts[burst++ * kLanes + column] = Half(operands[operand].values<float>()[first]);
      });
    };
    machine_.simulator.run(launch.prepared, call.threads, fill, [&](int channel, const Half* bursts) {
      for_each_column(channel, [&](int64_t round, int column, int64_t first, int count) {
        convert_elements(bursts + (job.first_result + (round * code.width() + column) * units) * kLanes, DType::f16,
                         call.outputs[0].as<float>() + first, DType::f32, count);
      });
    });
  }

  Machine& machine_;
  Formula formula_;
  std::string layer_;
  SizedFormula usual_;
  mutable std::optional<Prepared> last_;
};

}  // namespace

bool may_gain(const Machine& machine, const Elements& op, const Values& operands, const Value& result) {
  const SizedFormula sized = SizedFormula::usual(machine.simulator.device(), op.formula, operands, result);
  return sized.estimate < machine.timeline.estimate_on_host(sized.work);
}

std::unique_ptr<Kernel> make_elements_kernel(Machine& machine, const Node& node) {
  return std::make_unique<ElementsKernel>(machine, node);
}

}  // namespace planish::pim
