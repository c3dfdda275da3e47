// AdaRound: each weight lies between the two numbers of its grid around it, at a share that is learned, and that a
// penalty drives to 0 or 1.

#include <numbers>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "sim/block_learning.h"

namespace planish::sim {
namespace {

// The share is a sigmoid, stretched past both ends and cut off there.
constexpr float kStretch = 1.2F;
constexpr float kOvershoot = 0.1F;

struct Neighbours {
  Tensor below;
  Tensor gaps;
  /// The sigmoid's arguments at which the weights are as they were.
  Tensor starts;

  Neighbours(const Grid& grid, const Tensor& weight)
      : below(DType::f32, {weight.size()}), gaps(DType::f32, {weight.size()}), starts(DType::f32, {weight.size()}) {
    grid.for_each_run(weight.shape(), [&](int64_t first, int64_t count, int64_t entry) {
      const float scale = grid.scales[entry];
      const auto [lowest, highest] = grid.range(entry);
      for (int64_t at = first; at < first + count; ++at) {
        const float steps = weight.values<float>()[at] / scale;
        const float floor = std::floor(steps);
        below.values<float>()[at] = std::clamp(floor * scale, lowest, highest);
        gaps.values<float>()[at] = std::clamp((floor + 1) * scale, lowest, highest) - below.values<float>()[at];
        starts.values<float>()[at] = -std::log(kStretch / (steps - floor + kOvershoot) - 1);
      }
    });
  }
};

constexpr double kWaiting = 0.2;

// The penalty is the sum of 1 - (2 * share - 1) ^ power. As the steps pass, the power falls from 20 to 2, so that ever
// more shares feel it. Its weight is a rising multiple of the loss's own slope, so that a short schedule too ends with
// the shares at 0 or 1, whatever the size of the block's results.
void add_penalty_slope(double done, double usual_slope, std::span<const float> starts, const Tensor& variables,
                       const Tensor& gradient, ThreadPool& threads) {
  constexpr double kFirstWeight = 3;
  constexpr double kGrowth = 30;
  const auto weight = static_cast<float>(usual_slope * kFirstWeight * std::pow(kGrowth, done));
  const int half_power = 1 + static_cast<int>(std::lround(4.5 * (1 + std::cos(std::numbers::pi * done))));
  cpu::for_each_stretch(threads, variables.size(), [&](int64_t first, int64_t count) {
    std::vector<float> sigmoids(count);
    std::vector<float> squares(count);
    std::vector<float> slopes(count);
    std::transform(&starts[first], &starts[first] + count, &variables.values<float>()[first], sigmoids.begin(),
                   std::plus{});
    cpu::chosen_isa().apply_curve(cpu::Curve::sigmoid, sigmoids.data(), count, sigmoids.data());
    const float factor = -4 * kStretch * weight * static_cast<float>(half_power);
    for (int64_t i = 0; i < count; ++i) {
      const float centred = 2 * (kStretch * sigmoids[i] - kOvershoot) - 1;
      squares[i] = centred * centred;
      slopes[i] = (squares[i] < 1 ? factor : 0) * centred * sigmoids[i] * (1 - sigmoids[i]);
    }
    for (int power = 1; power < half_power; ++power)
      std::ranges::transform(slopes, squares, slopes.begin(), std::multiplies{});
    std::ranges::transform(slopes, gradient.values<float>().subspan(first, count), &gradient.values<float>()[first],
                           std::plus{});
  });
}

}  // namespace

void apply_adaround(Simulation& simulation, const MethodSettings& settings) {
  std::vector<float> starts;
  const auto propose = [&](const Graph&, std::span<TensorQuantizer* const> weights, Variables& variables,
                           bool is_final) {
    Proposal proposal;
    starts.clear();
    for (TensorQuantizer* weight : weights) {
      const Neighbours around(simulation.grid_of(*weight), simulation.numbers(weight->name()));
      std::ranges::copy(around.starts.values<float>(), std::back_inserter(starts));
      const Term argument = variables.next(around.starts.shape()) + variables.constant(around.starts);
      const Term share = is_final ? (argument.scalar(0) <= argument).cast(DType::f32)
                                  : (argument.call("Sigmoid") * kStretch - kOvershoot)
                                        .call("Max", argument.scalar(0))
                                        .call("Min", argument.scalar(1));
      proposal.rounded[weight->name()] = {variables.constant(around.below) + variables.constant(around.gaps) * share};
    }
    return proposal;
  };
  double usual_slope = 0;
  const auto regularize = [&](double done, const Tensor& variables, const Tensor& gradient) {
    if (done >= kWaiting)
      return add_penalty_slope((done - kWaiting) / (1 - kWaiting), usual_slope, starts, variables, gradient,
                               simulation.compute().threads);
    const std::span<const float> slopes = gradient.values<float>();
    const double mean = std::transform_reduce(slopes.begin(), slopes.end(), 0.0, std::plus{},
                                              [](float slope) { return std::abs(slope); }) /
                        static_cast<double>(slopes.size());
    usual_slope = done == 0 ? mean : std::lerp(usual_slope, mean, 0.2);
  };
  // However few the steps, together they must be able to take a share from one end to the other.
  constexpr float kWayInAll = 100;
  const float rate = std::min(kWayInAll / static_cast<float>(settings.steps), 0.5F);
  learn_by_block(simulation, settings, {"AdaRound", TuningLoss::squared_error, rate, propose, regularize});
}

}  // namespace planish::sim
