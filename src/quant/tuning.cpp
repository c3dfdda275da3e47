#include "quant/tuning.h"

#include <random>

#include "calib/shuffle.h"
#include "compiler/compile.h"
#include "ops/gradient.h"
#include "quant/tuning_cuts.h"

namespace planish {
namespace {

int64_t held_out_count(int64_t samples, const TuningSettings& settings) {
  return std::min(settings.held_out, samples / 2);
}

int64_t learned_count(int64_t samples, const TuningSettings::Stage& stage, const TuningSettings& settings) {
  return std::min({stage.steps, stage.samples, samples - held_out_count(samples, settings)});
}

int64_t step_count(int64_t samples, const TuningSettings::Stage& stage, const TuningSettings& settings) {
  return std::min(stage.steps, 2 * learned_count(samples, stage, settings));
}

// What is learned grows with the changes, and their noise with the square, so a part may help where all does not.
constexpr std::array kTriedShares{1.0F, 0.5F, 0.25F};

Tensor share_of(const Tensor& changes, float share) {
  const Tensor part = TensorView(changes).copy();
  for (float& change : part.values<float>()) change *= share;
  return part;
}

Graph without_unused(const Graph& source) {
  Graph graph = source.clone();
  graph.remove_unused();
  return graph;
}

class Tuner {
 public:
  Tuner(Graph& quantized, const Graph& source, const std::vector<Sample>& samples, const TuningSettings& settings,
        Compute compute, const TuningHooks& hooks)
      : quantized_(quantized),
        source_(without_unused(source)),
        quantized_cuts_(std::in_place, quantized),
        source_cuts_(source_),
        samples_(samples),
        held_out_(held_out_count(std::ssize(samples), settings)),
        settings_(settings),
        compute_(compute),
        hooks_(hooks),
        state_(hooks.resumed) {
    shuffle_portably(samples_, std::mt19937(1));
  }

  std::optional<TuningOutcome> run() {
    if (held_out_ == 0 || quantized_cuts_->blocks() == 0 ||
        !quantized_cuts_->matches(source_cuts_, settings_.by_block.steps > 0)) {
      warn(held_out_ == 0 ? "tuning needs two samples or more, and was left out"
                          : "the model has no outputs or blocks to compare with its source, so it was not tuned");
      return std::nullopt;
    }
    quantized_cuts_->warn_of_weights_left_out("tuning");
    exact_held_out_ = inputs_of_last_source_block(axes_between(0, held_out_));
    const double before = loss_ = final_loss(whole_model());
    if (steps_of(settings_.by_block) > 0) {
      // Blocks that each come closer to the source's may still leave the outputs further from it.
      Graph untuned = quantized_.clone();
      tune_by_block();
      if (!improves(whole_model())) quantized_cuts_.emplace(quantized_ = std::move(untuned));
    }
    if (steps_of(settings_.end_to_end) > 0) tune_end_to_end();
    return TuningOutcome{before, loss_};
  }

 private:
  int64_t learned_from(const TuningSettings::Stage& stage) const {
    return learned_count(std::ssize(samples_), stage, settings_);
  }
  int64_t steps_of(const TuningSettings::Stage& stage) const {
    return step_count(std::ssize(samples_), stage, settings_);
  }

  // The held-out ones come first.
  std::vector<Sample> samples_for(const TuningSettings::Stage& stage) const {
    return {samples_.begin(), samples_.begin() + held_out_ + learned_from(stage)};
  }
  int64_t sample_at(int64_t step, const TuningSettings::Stage& stage) const {
    return held_out_ + step % learned_from(stage);
  }

  // Puts the graph's result in the place of the cut that each sample holds.
  void carry_through(Graph graph, std::span<Sample> samples, Progress& progress) const {
    const Values constants = graph.constants();
    std::vector<Constant> mapped(constants.size());
    std::ranges::transform(constants, mapped.begin(), &Value::constant);
    Executor executor(compile(std::move(graph), compute_.backend), compute_.threads);
    for (Sample& sample : samples) {
      Tensor carried = executor.run(views_of(sample))[0].copy();
      sample.resize(source_.inputs().size());
      sample.push_back(std::move(carried));
      progress.advance();
    }
    for (const Constant& constant : mapped) constant->release();
  }

  using Targets = std::function<Views(int64_t sample)>;

  double held_out_loss(Graph graph, TuningLoss loss, const std::vector<Sample>& inputs, const Targets& targets) const {
    Executor executor(compile(loss_graph(std::move(graph), loss), compute_.backend), compute_.threads);
    double sum = 0;
    for (int64_t sample = 0; sample < held_out_; ++sample) {
      std::vector<TensorView> views = views_of(inputs[sample]);
      std::ranges::copy(targets(sample), std::back_inserter(views));
      sum += *executor.run(views)[0].as<float>();
    }
    return sum / static_cast<double>(held_out_);
  }

  Graph whole_model() const { return quantized_cuts_->graph(0, quantized_cuts_->blocks()); }
  Executor last_source_block() const {
    const size_t blocks = source_cuts_.blocks();
    return {compile(source_cuts_.graph(blocks - 1, blocks), compute_.backend), compute_.threads};
  }

  double final_loss(Graph model) const {
    Executor last_block = last_source_block();
    return held_out_loss(std::move(model), quantized_cuts_->final_loss(), samples_,
                         [&](int64_t sample) { return last_block.run(views_of(exact_held_out_[sample])); });
  }

  // If so, its loss becomes the one to beat.
  bool improves(Graph model) {
    const double loss = final_loss(std::move(model));
    if (!(loss < loss_)) return false;
    loss_ = loss;
    return true;
  }

  std::optional<GradientChain> chain_through(std::vector<Graph> links, const Tunables& tunables, TuningLoss loss,
                                             const char* left_out) const {
    try {
      if (tunables.size() == 0) return std::nullopt;
      return GradientChain(std::move(links), [&](Graph& link) { return tunables.attach(link); }, loss, compute_);
    } catch (const NoGradient& error) {
      warn(fmt::format("{} is not tuned: {}", left_out, error.what()));
      return std::nullopt;
    }
  }

  const Tensor& saved(const std::string& name, DType dtype, int64_t size) const {
    const auto found = state_.find(name);
    if (found == state_.end() || found->second.dtype() != dtype || found->second.shape() != Index{size})
      fail("the saved state of tuning does not fit this model at '{}'. Delete it and start again.", name);
    return found->second;
  }
  int64_t saved_count(const std::string& name) const {
    return state_.contains(name) ? std::max<int64_t>(saved(name, DType::i64, 1).values<int64_t>()[0], 0) : 0;
  }
  void save_count(const std::string& name, int64_t count) {
    state_[name] = make_tensor<int64_t>(DType::i64, {1}, {count});
    if (hooks_.save) hooks_.save(state_);
  }

  // The changes, if they help. Each of `exact` ends in its target.
  std::optional<Tensor> learn_blocks(const Graph& blocks, const Tunables& tunables, const std::vector<Sample>& inputs,
                                     const std::vector<Sample>& exact, Progress& progress) const {
    const TuningSettings::Stage& stage = settings_.by_block;
    TensorView target;
    const Targets targets = [&](int64_t sample) { return Views(&(target = TensorView(exact[sample].back())), 1); };
    std::vector<Graph> links;
    links.push_back(blocks.clone());
    auto chain = chain_through(std::move(links), tunables, TuningLoss::relative_error, "a block");
    if (!chain) {
      progress.advance(kStepWork * steps_of(stage));
      return std::nullopt;
    }
    Descent descent(stage.rate, steps_of(stage), compute_);
    std::vector<Tensor> learned = Descent::start(tunables.size());
    for (int64_t step = 0; step < steps_of(stage); ++step) {
      const int64_t sample = sample_at(step, stage);
      descent.take_step(step, chain->gradient(inputs[sample], targets(sample), learned[0]), learned);
      progress.advance(kStepWork);
    }
    chain.reset();
    Graph tuned = blocks.clone();
    tunables.store(learned[0], tuned);
    const double before = held_out_loss(blocks.clone(), TuningLoss::relative_error, inputs, targets);
    const double after = held_out_loss(std::move(tuned), TuningLoss::relative_error, inputs, targets);
    return after < before ? std::optional(learned[0]) : std::nullopt;
  }

  void tune_by_block() {
    const auto end = static_cast<int64_t>(quantized_cuts_->blocks()) - 1;
    const int64_t together = std::max<int64_t>(settings_.blocks_together, 1);
    const int64_t runs = ceil_div(end, together);
    const int64_t done = std::min(saved_count("runs_done"), runs);
    std::vector<Sample> inputs = samples_for(settings_.by_block);
    std::vector<Sample> exact = inputs;
    Progress progress(
        "Tuning block by block",
        done == runs ? 0 : 2 * inputs.size() * runs + kStepWork * steps_of(settings_.by_block) * (runs - done));
    for (int64_t run = 0; run < runs; ++run) {
      const auto graph_of = [&](const TuningCuts& cuts) {
        return cuts.graph(run * together, std::min(end, (run + 1) * together));
      };
      if (done < runs) carry_through(graph_of(source_cuts_), exact, progress);
      const Graph blocks = graph_of(*quantized_cuts_);
      const Tunables tunables(blocks, quantized_);
      const std::string name = fmt::format("run.{}", run);
      if (run >= done) {
        if (std::optional<Tensor> changes = learn_blocks(blocks, tunables, inputs, exact, progress))
          state_[name] = std::move(*changes);
        save_count("runs_done", run + 1);
      }
      if (state_.contains(name)) tunables.store(saved(name, DType::f32, tunables.size()), quantized_);
      if (done < runs) carry_through(graph_of(*quantized_cuts_), inputs, progress);
    }
  }

  // Logits would not fit in memory, so each sample is kept as it enters the source's last block. Those that are not
  // `needed` are left empty.
  std::vector<Sample> inputs_of_last_source_block(const Index& needed) const {
    std::vector<Sample> carried;
    for (const int64_t sample : needed) carried.push_back(samples_[sample]);
    Progress progress("Running the source for tuning", carried.size() * (source_cuts_.blocks() - 1));
    for (size_t block = 0; block + 1 < source_cuts_.blocks(); ++block)
      carry_through(source_cuts_.graph(block, block + 1), carried, progress);
    std::vector<Sample> samples(samples_.size());
    for (size_t index = 0; index < needed.size(); ++index) samples[needed[index]] = std::move(carried[index]);
    return samples;
  }

  void tune_end_to_end() {
    static constexpr std::array kNames{"changes", "means", "squares"};
    const TuningSettings::Stage& stage = settings_.end_to_end;
    const int64_t steps = steps_of(stage);
    const Tunables tunables(quantized_, quantized_, settings_.learns_floats);
    std::vector<Graph> links;
    for (size_t first = 0; const size_t end : quantized_cuts_->ends_within(settings_.activation_bytes, samples_[0]))
      links.push_back(quantized_cuts_->graph(std::exchange(first, end), end));
    auto chain = chain_through(std::move(links), tunables, quantized_cuts_->final_loss(), "the model as a whole");
    if (!chain) return;

    const int64_t done = std::min(saved_count("steps_done"), steps);
    std::vector<Tensor> learned = Descent::start(tunables.size());
    for (size_t part = 0; done > 0 && part < learned.size(); ++part)
      learned[part] = saved(kNames[part], DType::f32, tunables.size());
    Index needed;
    for (int64_t step = done; step < std::min(steps, done + learned_from(stage)); ++step)
      needed.push_back(sample_at(step, stage));
    const std::vector<Sample> exact = inputs_of_last_source_block(needed);
    std::optional<Executor> last_block = last_source_block();
    const Targets targets = [&](int64_t sample) { return last_block->run(views_of(exact[sample])); };

    // Adam's steps do not shrink with the errors that they are to mend.
    Descent descent(stage.rate * static_cast<float>(std::sqrt(std::clamp(loss_, 0.0, 1.0))), steps, compute_);
    Progress progress("Tuning end to end", steps, Progress::Unit::steps, done);
    for (int64_t step = done; step < steps;) {
      const int64_t sample = sample_at(step, stage);
      descent.take_step(step, chain->gradient(samples_[sample], targets(sample), learned[0]), learned);
      ++step;
      if (step == steps || step % std::max<int64_t>(hooks_.steps_between_saves, 1) == 0) {
        for (size_t part = 0; part < learned.size(); ++part) state_[kNames[part]] = learned[part];
        save_count("steps_done", step);
      }
      progress.advance();
    }
    chain.reset();
    last_block.reset();
    keep_best_share(tunables, learned[0]);
  }

  void keep_best_share(const Tunables& tunables, const Tensor& changes) {
    std::optional<float> best;
    for (const float share : kTriedShares) {
      Graph tuned = whole_model();
      tunables.store(share_of(changes, share), tuned);
      if (improves(std::move(tuned))) best = share;
    }
    if (best) tunables.store(share_of(changes, *best), quantized_);
  }

  static constexpr int64_t kStepWork = 2;  // in forward passes

  Graph& quantized_;
  Graph source_;
  std::optional<TuningCuts> quantized_cuts_;  // never empty
  TuningCuts source_cuts_;
  std::vector<Sample> samples_;
  int64_t held_out_;
  const TuningSettings& settings_;
  Compute compute_;
  const TuningHooks& hooks_;
  TuningState state_;
  std::vector<Sample> exact_held_out_;
  double loss_ = 0;  // of the whole model as it stands
};

}  // namespace

std::optional<TuningOutcome> tune(Graph& quantized, const Graph& source, const std::vector<Sample>& samples,
                                  const TuningSettings& settings, Compute compute, const TuningHooks& hooks) {
  quantized.remove_unused();
  return Tuner(quantized, source, samples, settings, compute, hooks).run();
}

TuningCost tuning_cost(const Graph& quantized, const Sample& sample, int64_t count, const TuningSettings& settings) {
  const TuningCuts cuts(quantized);
  const int64_t held_out = held_out_count(count, settings);
  if (cuts.blocks() == 0 || held_out == 0) return {};
  double weights = 1e-30;
  for (size_t block = 0; block < cuts.blocks(); ++block) weights += static_cast<double>(cuts.weights_in(block));
  const double head = static_cast<double>(cuts.weights_in(cuts.blocks() - 1)) / weights;
  // In passes of the float model.
  constexpr double kForward = 0.7, kBackward = 3.5;
  const auto times = [](int64_t samples, double passes) { return static_cast<double>(samples) * passes; };
  const auto largest_part = [&](const std::vector<size_t>& ends) {
    uint64_t largest = 0;
    for (size_t block = 0; const size_t end : ends) {
      uint64_t bytes = 0;
      for (; block < end; ++block) bytes += cuts.activation_bytes(block, sample);
      largest = std::max(largest, bytes);
    }
    return largest;
  };

  TuningCost cost{.sample_passes =
                      times(held_out, 1 - head) + times(held_out * (2 + std::ssize(kTriedShares)), kForward + head)};
  if (const int64_t learned = learned_count(count, settings.by_block, settings); learned > 0) {
    cost.sample_passes += (1 - head) * (times(held_out + learned, 1 + kForward) + times(2 * held_out, kForward) +
                                        times(step_count(count, settings.by_block, settings), kForward + kBackward));
    std::vector<size_t> ends;
    for (size_t end = 0; end + 1 < cuts.blocks();)
      ends.push_back(end = std::min<size_t>(end + std::max<int64_t>(settings.blocks_together, 1), cuts.blocks() - 1));
    cost.bytes = 2 * (held_out + learned) * cuts.cut_bytes(sample) + largest_part(ends);
  }
  if (const int64_t learned = learned_count(count, settings.end_to_end, settings); learned > 0) {
    const std::vector<size_t> ends = cuts.ends_within(settings.activation_bytes, sample);
    const double again = kForward * (1 - 1 / static_cast<double>(ends.size()));
    cost.sample_passes += times(learned, 1 - head) +
                          times(step_count(count, settings.end_to_end, settings), head + kForward + again + kBackward);
    cost.bytes = std::max(cost.bytes, (held_out + learned + ends.size()) * cuts.cut_bytes(sample) + largest_part(ends));
  }
  return cost;
}

}  // namespace planish
