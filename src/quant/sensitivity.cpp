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
  const int64_t rows = TensorView(exact).rows();
  double sum = 0;
  for (int64_t row = 0; row < rows; ++row) {
    double error = 0;
    double norm = 1e-30;
    for (const float* other = row_of(changed, row).data(); const float value : row_of(exact, row)) {
      error += std::pow(value - *other++, 2);
      norm += std::pow(value, 2);
    }
    sum += error / norm;
  }
  return sum / static_cast<double>(rows);
}

class Prober {
 public:
  Prober(const Graph& model, const std::vector<Block>& blocks, const Sample& probe, Compute compute)
      : model_(model), blocks_(blocks), probe_(probe), compute_(compute), records_(blocks.size()) {
    for (size_t index = 0; index < blocks.size(); ++index)
      records_[index].exact = run(blocks[index].graph(model), index ? records_[index - 1].exact : Tensor());
    if (!is_language_model(model) && !PastInterface::of(model)) return;
    const Tensor& logits = records_.back().exact;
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
      const bool is_last = index + 1 == blocks_.size();
      const auto error_of = [&](const Tensor& output) {
        return is_last ? output_error(output) : relative_error(record.exact, output);
      };
      const double with_input = tries_input ? error_of(run_trial(index, replacement, Encoding::int8_activations())) : 0;
      const Tensor changed = run_trial(index, replacement, {});
      const double error = error_of(changed);
      Sensitivity& sum = is_last ? found : record.errors[&weight];
      sum.to_weight += error;
      sum.to_input += std::max(with_input - error, 0.0);
      if (is_last) continue;
      if (!record.changed.size()) record.changed = TensorView(record.exact).copy();
      const float* exact = record.exact.values<float>().data();
      for (const float* value = changed.values<float>().data(); float& total : record.changed.values<float>())
        total += *value++ - *exact++;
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
      const Tensor output = run(model_.slice({blocks_[index].output}, {model_.outputs()[0]}), records_[index].changed);
      log_gain = std::log((output_error(output) + 1e-30) / records_[index].total_error());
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
    Tensor exact;
    Tensor changed;        // with the errors of all its weights added
    Sensitivities errors;  // at the block's end

    double total_error() const {
      return std::accumulate(errors.begin(), errors.end(), 0.0,
                             [](double sum, const auto& entry) { return sum + entry.second.to_weight; });
    }
  };

  Tensor run(Graph graph, const Tensor& carried, bool is_trial = false) {
    Sample inputs = probe_;
    if (graph.inputs().size() > inputs.size()) inputs.push_back(carried);
    if (!is_trial) last_trial_.reset();
    const auto program = compile(std::move(graph), compute_.backend);
    if (is_trial && program->device) last_trial_ = program;
    return run_once(program, inputs, compute_.threads)[0];
  }

  Tensor run_trial(size_t block, const Replacement& replacement, const Encoding& activations) {
    Graph graph = blocks_[block].graph(model_);
    Recipe recipe;
    recipe.activations = activations;
    substitute(graph, std::span(&replacement, 1), recipe);
    return run(std::move(graph), block ? records_[block - 1].exact : Tensor(), true);
  }

  double output_error(const Tensor& output) const {
    if (predictions_.empty()) return relative_error(records_.back().exact, output);
    std::vector<double> divergences(predictions_.size());
    compute_.threads.for_each(std::ssize(divergences), [&](int64_t row, int) {
      divergences[row] = predictions_[row].divergence_to(Prediction(row_of(output, row)));
    });
    return std::accumulate(divergences.begin(), divergences.end(), 0.0) / static_cast<double>(divergences.size());
  }

  const Graph& model_;
  const std::vector<Block>& blocks_;
  const Sample& probe_;
  Compute compute_;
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
