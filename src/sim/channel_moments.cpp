#include "sim/channel_moments.h"

#include "compiler/compile.h"
#include "compiler/fixed_grids.h"
#include "ops/gradient.h"
#include "ops/layers.h"

namespace planish::sim {

std::map<std::string, ChannelMoments> measure_moments(Graph graph, const std::function<Term(Term)>& of_product,
                                                      std::span<const Sample> samples, Compute compute) {
  std::vector<Node*> products;
  for (Node& node : graph.nodes())
    if (has_weight_and_bias(node) && node.inputs[1]->constant && node.outputs[0]->type.dtype == DType::f32)
      products.push_back(&node);
  std::vector<Output> sums;
  for (Node* node : products) {
    std::optional<Graph::InsertionPoint> early;  // so that its memory is soon free again
    if (node != &graph.nodes().back()) early.emplace(graph, *std::next(node->position));
    const Term x = of_product({&graph, node->outputs[0]});
    if (!x.value) continue;
    const Term rows = as_rows(node->op.as<Linear>() ? x : x.move_axis(1, -1));
    for (const Term part : {rows.reduce("Add", {0}), (rows * rows).reduce("Add", {0}), rows.size(0)})
      sums.push_back({node->inputs[1]->name, part.cast(DType::f64).value});
  }
  if (sums.empty()) return {};
  Executor executor(compile(graph.slice({}, sums), compute.backend), compute.threads);
  std::vector<std::vector<double>> totals(sums.size());
  for (Progress progress("Measuring channels", samples.size()); const Sample& sample : samples) {
    for (size_t index = 0; const TensorView& result : executor.run(views_of(sample))) {
      std::vector<double>& total = totals[index++];
      total.resize(result.size());
      std::transform(total.begin(), total.end(), result.as<double>(), total.begin(), std::plus{});
    }
    progress.advance();
  }
  std::map<std::string, ChannelMoments> all;
  for (size_t first = 0; first < sums.size(); first += 3) {
    ChannelMoments& moments = all[sums[first].name] = {};
    const double count = std::max(totals[first + 2][0], 1.0);
    for (size_t channel = 0; channel < totals[first].size(); ++channel) {
      const double mean = totals[first][channel] / count;
      if (!std::isfinite(mean))
        fail("the model's activations are not finite on the calibration data. Check that data and its scaling.");
      moments.means.push_back(static_cast<float>(mean));
      moments.deviations.push_back(
          static_cast<float>(std::sqrt(std::max(totals[first + 1][channel] / count - mean * mean, 0.0))));
    }
  }
  return all;
}

}  // namespace planish::sim
