#include "sim/channel_moments.h"
#include "sim/methods.h"

namespace planish::sim {

// Beside each product of the float model runs one with what rounding adds to its weight. Its mean comes off the bias.
void correct_biases(Simulation& simulation, const MethodSettings& settings) {
  const MarkedModel& model = simulation.model();
  std::map<std::string, TensorQuantizer*> weights;
  for (TensorQuantizer* weight : settings.weights_of(simulation))
    if (model.can_change_bias(*model.constants.at(weight->name()).product)) weights[weight->name()] = weight;
  if (const size_t left = settings.weights_of(simulation).size() - weights.size())
    warn(fmt::format("bias-correction leaves {} products as they are, since they have no bias of their own", left));
  const auto error_of = [&](Term result) -> Term {
    const Node& product = *result.value->producer;
    const auto found = weights.find(product.inputs[1]->name);
    if (found == weights.end()) return {};
    const Grid& grid = simulation.grid_of(*found->second);
    const TensorQuantizer::Fitted* chosen = found->second->chosen();
    const Tensor exact = simulation.numbers(found->first);
    const Tensor errors = grid.rounded(chosen && chosen->numbers.size() ? chosen->numbers : exact);
    std::ranges::transform(errors.values<float>(), exact.values<float>(), errors.values<float>().begin(), std::minus{});
    return result.with(product.inputs[0]).apply(product.op, result.constant(errors));
  };
  for (const auto& [name, moments] :
       measure_moments(simulation.exact(), error_of, settings.samples, simulation.compute())) {
    TensorQuantizer& weight = *weights.at(name);
    const Tensor bias = TensorView(simulation.bias_of(*model.constants.at(name).product)).copy();
    std::ranges::transform(bias.values<float>(), moments.means, bias.values<float>().begin(), std::minus{});
    weight.fitted = {weight.grid, weight.chosen() ? weight.chosen()->numbers : Tensor(), bias};
    weight.is_frozen = true;
  }
}

}  // namespace planish::sim
