#include "quant/sensitivity.h"

#include <cmath>
#include <numeric>

#include "compiler/compile.h"
#include "compiler/paging.h"
#include "compiler/past.h"
#include "eval/divergence.h"
#include "ops/layers.h"

namespace planish {
namespace {

std::span<const float> row_of(const Tensor& tensor, int64_t row) {
  const int64_t width = TensorView(tensor).columns();
  return tensor.values<float>().subspan(row * width, width);
}

// Each row counts alike: a norm follows, and a few rows can be a thousand times longer than the rest.
double relative_error(const Tensor& exact, const Tensor& changed) {
  if (changed.shape() != exact.shape()) return 1;  // as when a detector picks other boxes
  if (exact.size() == 0) return 0;
  const int64_t rows = TensorView(exact).rows();
  double sum = 0;
  for (int64_t row = 0; row < rows; ++row) {
    double error = 0;
    double norm = 1e-30;
    for (const float* other = row_of(changed, row).data(); const float value : row_of(exact, row)) {
      const float miss = value - *other++;
      if (!std::isfinite(value)) continue;  // a masked score
      error += std::pow(miss, 2);
      norm += std::pow(value, 2);
    }
    sum += error / norm;
  }
  return sum / static_cast<double>(rows);
}

class Prober {
 public:
  Prober(const Graph& model, const std::vector<Block>& blocks, const Sample& probe, Compute compute)
      : model_(model),
        blocks_(blocks),
        probe_(probe),
        compute_(compute),
        outputs_(telling_outputs(model)),
        records_(blocks.size()) {
    for (size_t index = 0; index < blocks.size(); ++index) {
      const Block& block = blocks[index];
      const std::unordered_set<const Node*> past_cut = nodes_behind(outputs_, block.output);
      records_[index].feeds_outputs = block.is_last || std::ranges::any_of(block.weighted_nodes, [&](const Node* node) {
                                        return past_cut.contains(node);
                                      });
      if (block.is_last)
        exact_outputs_ = run(graph_from(block.input), input_of(index));
      else
        records_[index].exact = run(block.graph(model), input_of(index))[0];
    }
    if (!is_language_model(model) && !PastInterface::of(model)) return;
    const Tensor& logits = exact_outputs_.at(0);
    for (int64_t row = 0; row < TensorView(logits).rows(); ++row) predictions_.emplace_back(row_of(logits, row));
  }

  void try_weight(const Replacement& replacement, bool tries_input) {
    const Value& weight = *replacement.weight;
    Sensitivity& found = result_[&weight];
    for (size_t index = 0; index < blocks_.size(); ++index) {
      if (!std::ranges::count(blocks_[index].weighted_nodes, &weight,
                              [](const Node* node) { return weight_of(*node); }))
        continue;
      Record& record = records_[index];
      const auto error_of = [&](const std::vector<Tensor>& results) {
        return record.feeds_outputs ? output_error(results) : relative_error(record.exact, results[0]);
      };
      const double with_input = tries_input ? error_of(run_trial(index, replacement, Encoding::int8_activations())) : 0;
      const std::vector<Tensor> changed = run_trial(index, replacement, {});
      const double error = error_of(changed);
      Sensitivity& sum = record.feeds_outputs ? found : record.errors[&weight];
      sum.to_weight += error;
      sum.to_input += std::max(with_input - error, 0.0);
      if (!record.feeds_outputs) record.add_errors_of(changed[0]);
    }
  }

  Sensitivities finish(int64_t probed_blocks) {
    std::vector<size_t> tried;
    for (size_t index = 0; index < records_.size(); ++index)
      if (records_[index].total_error() > 0) tried.push_back(index);
    const int64_t count = std::min(std::max<int64_t>(probed_blocks, 2), std::ssize(tried));

    std::map<size_t, double> log_gains;
    uint64_t total = 0;
    for (int64_t probe = 0; probe < count; ++probe)
      log_gains[tried[probe * (tried.size() - 1) / std::max<int64_t>(count - 1, 1)]] = 0;
    const auto work = [&](size_t index) { return blocks_.size() * 5 / 4 - index; };  // the head is about a fifth
    for (const auto& entry : log_gains) total += work(entry.first);
    Progress progress("Measuring sensitivity", total);
    for (auto& [index, log_gain] : log_gains) {
      const std::vector<Tensor> outputs = run(graph_from(blocks_[index].output), records_[index].changed);
      log_gain = std::log((output_error(outputs) + 1e-30) / records_[index].total_error());
      progress.advance(work(index));
    }

    for (const size_t index : tried) {
      const auto after = log_gains.lower_bound(index);
      const auto before = std::prev(log_gains.upper_bound(index));
      const double share = after == before ? 0
                                           : static_cast<double>(index - before->first) /
                                                 static_cast<double>(after->first - before->first);
      const double gain = std::exp(std::lerp(before->second, after->second, share));
      for (const auto& [weight, error] : records_[index].errors) {
        result_[weight].to_weight += gain * error.to_weight;
        result_[weight].to_input += gain * error.to_input;
      }
    }
    return result_;
  }

 private:
  struct Record {
    /// Other than through its cut. Each of its weights is then followed to the outputs alone.
    bool feeds_outputs = false;
    Tensor exact;
    Tensor changed;        // with the errors of all its weights added
    Sensitivities errors;  // at the block's end

    void add_errors_of(const Tensor& result) {
      if (!changed.size()) changed = TensorView(exact).copy();
      if (result.shape() != exact.shape()) return;
      const float* before = exact.values<float>().data();
      for (const float* value = result.values<float>().data(); float& total : changed.values<float>())
        total += *value++ - *before++;
    }

    double total_error() const {
      return std::accumulate(errors.begin(), errors.end(), 0.0,
                             [](double sum, const auto& entry) { return sum + entry.second.to_weight; });
    }
  };

  Graph graph_from(Value* cut) const { return model_.slice(cut ? Values{cut} : Values{}, outputs_); }
  Tensor input_of(size_t block) const { return block ? records_[block - 1].exact : Tensor(); }

  // The results are f32.
  std::vector<Tensor> run(Graph graph, const Tensor& carried, bool is_trial = false) {
    Sample inputs = probe_;
    if (graph.inputs().size() > inputs.size()) inputs.push_back(carried);
    if (!is_trial) last_trial_.reset();
    const auto program = compile(std::move(graph), compute_.backend);
    if (is_trial && program->device) last_trial_ = program;
    std::vector<Tensor> results = run_once(program, inputs, compute_.threads);
    for (Tensor& result : results) result = converted(result, DType::f32);
    return results;
  }

  std::vector<Tensor> run_trial(size_t block, const Replacement& replacement, const Encoding& activations) {
    Graph graph = records_[block].feeds_outputs ? graph_from(blocks_[block].input) : blocks_[block].graph(model_);
    Recipe recipe;
    recipe.activations = activations;
    substitute(graph, std::span(&replacement, 1), recipe);
    return run(std::move(graph), input_of(block), true);
  }

  double output_error(const std::vector<Tensor>& outputs) const {
    double sum = 0;
    for (size_t index = 0; index < outputs.size(); ++index)
      sum += index == 0 && !predictions_.empty() ? mean_divergence(outputs[0])
                                                 : relative_error(exact_outputs_[index], outputs[index]);
    return sum;
  }

  double mean_divergence(const Tensor& logits) const {
    std::vector<double> divergences(predictions_.size());
    compute_.threads.for_each(std::ssize(divergences), [&](int64_t row, int) {
      divergences[row] = predictions_[row].divergence_to(Prediction(row_of(logits, row)));
    });
    return std::accumulate(divergences.begin(), divergences.end(), 0.0) / static_cast<double>(divergences.size());
  }

  const Graph& model_;
  const std::vector<Block>& blocks_;
  const Sample& probe_;
  Compute compute_;
  std::vector<Output> outputs_;
  std::vector<Tensor> exact_outputs_;
  std::vector<Record> records_;
  std::vector<Prediction> predictions_;
  Sensitivities result_;
  std::shared_ptr<const Program> last_trial_;  // keeps the block's other weights on a device for the next
};

}  // namespace

Sensitivities measure_sensitivities(const SitedModel& model, const Menu& menu, std::vector<Sample> samples,
                                    const Sample& probe, Recipe recipe, Compute compute) {
  recipe.corrects_drift = false;
  Mix mix;
  for (const Site& site : model.sites)
    for (const Value* weight : site.weights) mix[weight] = Encoding::integer_weights(kProbeBits);
  Prober prober(model.graph, model.blocks, probe, compute);
  round_sites({model, std::move(samples), recipe, compute, "Trying each weight"}, {&mix, 1},
              [&](size_t, const Replacement& replacement) {
                prober.try_weight(replacement,
                                  std::ranges::any_of(menu.allowed(*replacement.weight), &Offer::coarsens_input));
              });
  return prober.finish(recipe.probed_blocks);
}

Sensitivities assumed_sensitivities(const SitedModel& model) {
  const size_t blocks = model.blocks.size();
  Sensitivities result;
  for (const Site& site : model.sites) {
    // Nothing after the last block averages its errors out.
    const double share = site.block + 1 == blocks ? std::max(1.0, static_cast<double>(blocks) / 4) : 1;
    for (const Value* weight : site.weights) result[weight] = {share};
  }
  return result;
}

}  // namespace planish
