#include "api/quantize_costs.h"

#include "base/system.h"
#include "compiler/compile.h"
#include "eval/scoring.h"
#include "ops/layers.h"

namespace planish {
namespace {

// For each token or sample, as far as the shape says.
int64_t fixed_elements(const Shape& shape) {
  int64_t count = 1;
  for (const Dim& dim : shape) count *= dim.known().value_or(1);
  return count;
}

// Operations a second in a float product of middling size.
double measure_float_rate(Compute compute) {
  constexpr int64_t kRows = 256;
  constexpr int64_t kWidth = 1024;
  Graph graph;
  Value* x = graph.add_input("x", {DType::f32, {kRows, kWidth}});
  graph.add_output(
      "y", graph.add(Linear{}, {x, graph.add_constant("", make_constant(Tensor(DType::f32, {kWidth, kWidth})))}));
  Executor executor(compile(std::move(graph), compute.backend), compute.threads);
  const Tensor input(DType::f32, {kRows, kWidth});
  const Stopwatch watch;
  double operations = 0;
  for (; watch.seconds() < 0.2; operations += 2.0 * kRows * kWidth * kWidth)
    executor.run(std::array{TensorView(input)});
  return operations / watch.seconds();
}

class CostModel {
 public:
  CostModel(const QuantizePlan& plan, Engine& source, const QuantizeSettings& settings)
      : plan_(plan),
        data_(plan.data),
        recipe_(settings.recipe),
        source_(source),
        blocks_(find_blocks(source.bundle().graph)),
        probes_(plan.needs_sensitivities() && !data_.calibration.probe.empty()),
        tries_(data_.searched.windows.empty() && data_.searched.samples.empty() ? 1 : kUsualTries),
        files_(std::ssize(plan.targets)) {
    if (recipe_.tuning && !data_.calibration.samples.empty())
      tuning_ = tuning_cost(plan.quantizer.sketch(plan.quantizer.menu().smallest()), data_.calibration.samples[0],
                            std::ssize(data_.calibration.samples), *recipe_.tuning);
    for (const Block& block : blocks_)  // the last cut is not kept for every sample
      if (block.input) carried_ = std::max(carried_, fixed_elements(block.input->shape()));
  }

  /// Of all the samples at one cut, in each walk.
  uint64_t cut_bytes() const { return walk_bytes() * (1 + (recipe_.corrects_drift ? files_ : 0)); }
  int64_t tries() const { return tries_; }

  uint64_t memory_bytes(bool keeps_weights) const {
    constexpr uint64_t kProgram = 200'000'000;
    const int64_t widest = plan_.quantizer.widest_input();
    // A Hessian is held with its factor, and with a copy if several files prepare it in two ways. Corrections keep
    // anchors, and the drift as a sample's share, as the sum and as the move.
    uint64_t statistics = cut_bytes() + (walk_bytes() ? sizeof(float) * (files_ > 1 ? 3 : 2) * widest * widest : 0);
    if (recipe_.corrects_drift) statistics += walk_bytes() + 3 * sizeof(float) * widest * std::min(carried_, widest);
    for (const Constant& filter : plan_.quantizer.filters_with_assumed_patches())
      statistics = std::max(statistics, 2 * sizeof(float) * filter->columns() * filter->columns());
    // Probing keeps each cut with and without errors, and three copies of the logits. Judging keeps two.
    const int64_t vocabulary = blocks_.empty() ? 0 : fixed_elements(blocks_.back().output->shape());
    const uint64_t probing = sizeof(float) * probed() * (2 * std::ssize(blocks_) * carried_ + 3 * vocabulary);
    const uint64_t judging = data_.judged.windows.empty() ? 0 : sizeof(float) * 2 * kScoredRows * vocabulary;
    uint64_t largest_weight = 0;
    for (const Value* weight : plan_.quantizer.weights())
      largest_weight = std::max(largest_weight, plan_.quantizer.menu().allowed(*weight).back().bytes);
    const uint64_t largest_file = std::ranges::max_element(plan_.targets, {}, &QuantizeTarget::bytes)->bytes;
    return kProgram + (keeps_weights ? plan_.quantizer.rotated_bytes() : 0) +
           std::max(statistics + std::max(probing, keeps_weights ? plan_.total_bytes() : files_ * largest_weight),
                    largest_file + std::max(judging, tuning_.bytes ? tuning_.bytes + largest_file : 0));
  }

  double seconds() const {
    // In runs of the float model. The patches of a convolution make its Hessian dear.
    constexpr double kCalibratingRuns = 6;
    const double in_one_pass = 2 * static_cast<double>(plan_.quantizer.weight_count());
    double operations = in_one_pass * rounding_passes();  // on the host
    for (const Constant& filter : plan_.quantizer.filters_with_assumed_patches()) {
      const auto width = static_cast<double>(filter->columns());
      operations += width * width * (width / 3 + static_cast<double>(filter->rows()));  // the factoring and the sweep
    }
    const double host_rate = measure_float_rate({source_.host(), source_.threads()});
    const double rate =
        source_.device_name().empty() ? host_rate : measure_float_rate({source_.backend(), source_.threads()});
    double total = operations / host_rate + in_one_pass * token_passes() / rate;
    const auto time_of = [&](const Sample& sample, double runs, size_t count) {
      return runs * static_cast<double>(tries_ * count) * std::min(source_.time_run(sample), source_.time_run(sample));
    };
    if (data_.calibration_samples)
      total += time_of(data_.calibration.samples[0],
                       kCalibratingRuns * static_cast<double>(data_.calibration.samples.size()) +
                           tuning_.sample_passes * static_cast<double>(files_),
                       1);
    if (const std::span samples = data_.judged.samples; !samples.empty())
      total += time_of(joined(samples.first(1), source_.bundle().graph), kWithQuantized, files_ * samples.size());
    return total;
  }

 private:
  static constexpr int64_t kUsualTries = 3;
  static constexpr double kWithQuantized = 1.6;

  uint64_t walk_bytes() const {
    return sizeof(float) * (data_.calibration_tokens + data_.calibration_samples) * carried_;
  }
  /// Tokens, or samples.
  int64_t probed() const {
    if (!probes_) return 0;
    const Tensor& first = data_.calibration.probe[0];
    return data_.calibration_tokens ? first.size() : first.shape().empty() ? 1 : first.shape()[0];
  }

  // In passes of one token through the float model, as is the next.
  double rounding_passes() const {
    constexpr double kToGrid = 300;
    constexpr double kForEachPath = 200;
    const bool has_codebooks =
        recipe_.weights ? recipe_.weights->is_overlap() : recipe_.kinds >= Recipe::Kinds::any && !recipe_.slots;
    const double once = kToGrid + (has_codebooks ? kForEachPath * recipe_.beam : 0);
    return once * static_cast<double>(tries_ * files_) + (probes_ ? kToGrid : 0);
  }

  double token_passes() const {
    constexpr double kWithHessians = 1.5;
    constexpr double kCorrecting = 2;
    constexpr double kSpeedTest = 1000;
    if (data_.calibration_samples) return 0;
    double each_file = kSpeedTest;
    for (const Window& window : data_.judged.windows) each_file += kWithQuantized * static_cast<double>(window.size());
    const auto calibrated = static_cast<double>(data_.calibration_tokens);
    if (calibrated > 0)
      each_file += tuning_.sample_passes * static_cast<double>(data_.calibration.samples[0][0].size());
    if (recipe_.corrects_drift) each_file += kCorrecting * calibrated;
    double tokens = static_cast<double>(tries_) * (calibrated * (recipe_.corrects_drift ? 1 : kWithHessians) +
                                                   each_file * static_cast<double>(files_));
    if (probes_)
      tokens += kWithHessians * static_cast<double>(token_count(data_.calibration.trial_samples)) +
                static_cast<double>(probed()) *
                    (4 + 0.7 * static_cast<double>(std::min(recipe_.probed_blocks, std::ssize(blocks_))));
    return tokens;
  }

  const QuantizePlan& plan_;
  const QuantizeData& data_;
  const Recipe& recipe_;
  Engine& source_;
  std::vector<Block> blocks_;
  bool probes_;
  int64_t tries_;
  int64_t files_;
  TuningCost tuning_;
  int64_t carried_ = 0;  // the widest cut, for each token or sample
};

}  // namespace

QuantizeCosts::QuantizeCosts(const QuantizePlan& plan, Engine& source, const QuantizeSettings& settings) {
  const CostModel model(plan, source, settings);
  uses_work_folder = settings.recipe.rounds_to_codes() &&
                     (!settings.options.work_dir.empty() || model.memory_bytes(true) > memory_limit() / 2);
  memory_bytes = model.memory_bytes(!uses_work_folder);
  // A cut is written beside the one before.
  disk_bytes = plan.total_bytes() + (uses_work_folder ? model.tries() * plan.total_bytes() + 2 * model.cut_bytes() +
                                                            plan.quantizer.rotated_bytes()
                                                      : 0);
  seconds = model.seconds();
}

}  // namespace planish
