#include "planish/quantize.h"

#include "api/accuracy_budget.h"
#include "api/grid_quantize.h"
#include "api/quantize_costs.h"
#include "api/quantize_report.h"
#include "api/ranks.h"
#include "base/system.h"
#include "base/temporary_folder.h"
#include "base/units.h"
#include "compiler/paging.h"
#include "formats/checksum.h"
#include "quant/accuracy_search.h"
#include "quant/walk_team.h"

namespace planish {
namespace {

/// Of the texts that a model is calibrated and judged on.
constexpr int64_t kLongestWindow = 2048;
constexpr double kSecondsWorthResuming = 1800;
const std::map<std::string_view, std::string_view> kOtherReaders{
    {"gguf", "llama.cpp and Ollama"}, {"compressed-tensors", "transformers and vLLM"}, {"vptq", "the vptq package"}};

// The estimate times a network on its samples, and zeros take as long to multiply as the weights that were not fetched.
Bundle load_for_estimate(const std::string& model, const QuantizeOptions& options) {
  Bundle bundle = load_bundle(model, Contents::shapes, options.runtime, Purpose::exactness);
  if (is_language_model(bundle.graph)) return bundle;
  for (Value* value : bundle.graph.constants())
    if (const Tensor& codes = value->constant->codes(); value->type.encoding.is_plain() && !codes.data())
      value->constant = make_constant(Tensor(codes.dtype(), codes.shape()));
  return bundle;
}

const QuantizeSettings& settled(QuantizeSettings& settings, Engine& source) {
  settings.settle_for(source);
  return settings;
}

class QuantizeJob {
 public:
  QuantizeJob(const std::string& model, const QuantizeOptions& options, std::span<const SizeBudget> budgets)
      : model_(model),
        settings_(options, budgets),
        ranks_(ranks_for(options.runtime)),
        threads_(options.runtime.threads),
        source_(load_bundle(model, Contents::everything, options.runtime, Purpose::exactness), threads_,
                settings_.own_runtime(), kLongestWindow),
        plan_(source_, settled(settings_, source_)) {}

  std::vector<QuantizeReport> run() {
    if (!ranks_) return lead();
    ranks_->require_same("their model, data or options", identity(),
                         "Give all the same, or --no-split for jobs of their own.");
    const comm::Group::UnlimitedWait patient(*ranks_);  // rank 0 tunes and measures alone
    if (ranks_->rank() > 0) {
      source_.vacate_device();
      plan_.quantizer.fold_rotations(threads_, nullptr);
      plan_.quantizer.help(compute());
      return {};
    }
    try {
      std::vector<QuantizeReport> reports = lead();
      dismiss_helpers(*ranks_);
      return reports;
    } catch (const BudgetError&) {
      dismiss_helpers(*ranks_);
      throw;
    }
  }

 private:
  std::vector<QuantizeReport> lead() {
    start();
    if (plan_.needs_sensitivities())
      sensitivities_ = plan_.quantizer.sensitivities(plan_.data.calibration, compute(), folder());
    if (settings_.has_accuracy_budget() && !plan_.targets[0].mix) return {search_for_accuracy()};

    std::vector<Mix> mixes;
    mixes.reserve(plan_.targets.size());
    for (QuantizeTarget& target : plan_.targets)
      mixes.push_back(target.mix ? *target.mix : plan_.best_mix(target, sensitivities_));
    std::vector<std::vector<QuantizeReport::Layer>> layers = round_and_write(plan_.targets, mixes);
    std::vector<QuantizeReport> reports;
    for (const QuantizeTarget& target : plan_.targets) {
      QuantizeReport report = measure(target, plan_.data.judged, compare_with_source);
      if (const AccuracyBudget budget(settings_.options);
          budget.limit() > 0 && !(budget.harm(report).value <= budget.limit()))
        miss(budget, report);
      reports.push_back(finish(target, std::move(report), std::move(layers[reports.size()])));
    }
    return reports;
  }

  Compute compute() { return {source_.backend(), threads_, ranks_.get()}; }
  const WorkFolder* folder() const { return folder_ ? &*folder_ : nullptr; }

  void start() {
    const QuantizeCosts costs(plan_, source_, settings_);
    const std::string& work_dir = settings_.options.work_dir;
    for (const QuantizeTarget& target : plan_.targets) target.file->open(target.bytes);
    if (costs.memory_bytes > memory_limit())
      fail("quantizing {} needs about {} of memory, and there is {}. Use a larger machine.", model_,
           bytes_text(costs.memory_bytes), bytes_text(memory_limit()));
    if (work_dir.empty() && costs.uses_work_folder)
      folder_.emplace(temporary_.emplace(plan_.targets[0].output).path(), "");
    if (!work_dir.empty()) folder_.emplace(work_dir, identity());
    if (folder_) folder_->require_space(costs.disk_bytes - plan_.total_bytes());
    note(fmt::format("Quantizing {} {} on {}; expect about {}, {} of memory and {} of disk", source_.bundle().name,
                     settings_.has_accuracy_budget() ? "for " + AccuracyBudget(settings_.options).flag()
                                                     : "to " + bytes_text(plan_.total_bytes()),
                     source_.hardware() + (ranks_ ? fmt::format(" and {} more ranks", ranks_->size() - 1) : ""),
                     duration_text(std::max(costs.seconds, 1.0)), bytes_text(costs.memory_bytes),
                     bytes_text(costs.disk_bytes)));
    if (const auto readers = kOtherReaders.find(settings_.options.format); readers != kOtherReaders.end())
      note(fmt::format("The output is for {}, and planish runs it too.", readers->second));
    if (work_dir.empty() && costs.seconds > kSecondsWorthResuming)
      note("With --work-dir, a run that is stopped can go on later.");
    source_.vacate_device();
    plan_.quantizer.check_values(threads_);
    plan_.quantizer.fold_rotations(threads_, folder());
  }

  // All that the rounded weights depend on, beside their types.
  std::string identity() const {
    std::string text = plan_.recipe + source_.backend_name() + source_.device_name() +
                       std::string(cpu::chosen_isa().name) + settings_.options.format + text_of(source_.bundle().graph);
    const auto add = [&](const std::vector<Tensor>& tensors) {
      for (const Tensor& tensor : tensors) text += fmt::format(" {}", checksum(tensor));
    };
    for (const Value* value : source_.bundle().graph.constants()) add(value->constant->stored().parts());
    const Calibration& calibration = plan_.data.calibration;
    std::ranges::for_each(calibration.samples, add);
    std::ranges::for_each(calibration.trial_samples, add);
    add(calibration.probe);
    return text;
  }

  std::vector<std::vector<QuantizeReport::Layer>> round_and_write(std::span<QuantizeTarget> targets,
                                                                  std::span<const Mix> mixes) {
    source_.vacate_device();
    std::vector<QuantizedGraph> results;
    // The file narrows floats itself, since only it finds which of them may be.
    if (settings_.computes_in_f16 && !settings_.recipe.rounds_to_codes() && !plan_.requantizes)
      results.push_back({source_.bundle().graph.clone()});
    else
      results = plan_.quantizer.run(plan_.data.calibration.samples, mixes, compute(), folder());
    std::vector<std::vector<QuantizeReport::Layer>> layers;
    for (size_t index = 0; QuantizeTarget & target : targets) {
      target.file->open(plan_.prepare(target, mixes[index]));
      QuantizedGraph result = std::move(results[index++]);
      target.file->write(result.graph);
      layers.push_back(layers_of(result.graph, result.errors, *target.file));
    }
    trim_heap();
    return layers;
  }

  // Every figure comes from the bytes that were written, through the kernels that will run them.
  QuantizeReport measure(const QuantizeTarget& target, const JudgedData& data, Comparison* compare) {
    const RuntimeOptions& runtime = settings_.options.runtime;
    const bool is_elsewhere = ort::provider_of(runtime.backend).has_value();
    Engine result(target.file->reopen(is_elsewhere ? Contents::interface : Contents::everything), threads_, runtime,
                  kLongestWindow);
    if (is_elsewhere && !source_elsewhere_)
      source_elsewhere_.emplace(load_to_run(model_, runtime, Purpose::exactness), threads_, runtime);
    Engine& source = source_elsewhere_ ? *source_elsewhere_ : source_;
    // The work of hours is not to be lost because two models and their activations do not fit one card.
    if (!result.device_name().empty()) {
      try {
        return compare(result, source, data);
      } catch (const Error& error) {
        warn(fmt::format("measuring on the cpu, since the GPU could not: {}", error.what()));
      }
      result.use_cpu_alone();
      source.use_cpu_alone();
    }
    return compare(result, source, data);
  }

  QuantizeReport finish(const QuantizeTarget& target, QuantizeReport report,
                        std::vector<QuantizeReport::Layer> layers) {
    report.layers = std::move(layers);
    if (settings_.gguf) report.types = type_shares(report.layers);
    plan_.data.describe_calibration(report);
    if (report.scores && plan_.requantizes)
      report.verdict += " (the source was already quantized; its own error comes on top)";
    target.file->commit(report.scores ? measurements_of(report) : "");
    report.seconds = watch_.seconds();
    return report;
  }

  [[noreturn]] void miss(const AccuracyBudget& budget, const QuantizeReport& closest) const {
    fail<BudgetError>("{} does not meet {}: the closest file had {}, in {}. Allow that much, or use {}.",
                      source_.bundle().name, budget.flag(), budget.text(budget.harm(closest)),
                      bytes_text(closest.result.bytes),
                      settings_.recipe.activations.is_plain() ? "wider --weights" : "--activations float");
  }

  QuantizeReport search_for_accuracy() {
    const AccuracyBudget budget(settings_.options);
    const Menu& menu = plan_.quantizer.menu();
    const auto loss_of = [&](const Mix& mix) { return menu.predicted_loss(mix, sensitivities_); };
    AccuracySearch search(budget.limit(), budget.first_loss(source_.is_language_model()),
                          {loss_of(menu.largest()), loss_of(menu.smallest())});
    QuantizeTarget& best = plan_.targets[0];
    std::vector<QuantizeReport::Layer> best_layers;
    QuantizeReport latest;
    while (search.next()) {
      bool has_passed = false;
      while (const std::optional<double> loss = search.next()) {
        QuantizeTarget tried = plan_.twin_of(best);
        const Mix mix = menu.smallest_within(*loss, sensitivities_);
        std::vector<QuantizeReport::Layer> layers = round_and_write({&tried, 1}, {&mix, 1})[0];
        latest = measure(tried, plan_.data.searched, score_against_source);
        note(fmt::format("{} gives {}", bytes_text(latest.result.bytes), budget.text(budget.harm(latest))));
        if (!search.tell(loss_of(mix), budget.harm(latest))) continue;
        std::tie(best, best_layers, has_passed) = std::tuple{std::move(tried), std::move(layers), true};
      }
      if (!has_passed) break;
      latest = measure(best, plan_.data.judged, compare_with_source);
      if (budget.harm(latest).value <= budget.limit()) return finish(best, std::move(latest), std::move(best_layers));
      note(
          fmt::format("On other data, {} gives {}", bytes_text(latest.result.bytes), budget.text(budget.harm(latest))));
      search.reject_best(budget.harm(latest));
    }
    miss(budget, latest);
  }

  const std::string& model_;
  QuantizeSettings settings_;
  std::shared_ptr<comm::Group> ranks_;  // may be null
  ThreadPool threads_;
  Engine source_;
  Stopwatch watch_;
  QuantizePlan plan_;
  std::optional<Engine> source_elsewhere_;
  std::optional<TemporaryFolder> temporary_;
  std::optional<WorkFolder> folder_;
  Sensitivities sensitivities_;
};

}  // namespace

std::vector<QuantizeEstimate> estimate_quantize(const std::string& model, const QuantizeOptions& options,
                                                const std::vector<SizeBudget>& budgets) {
  if (GridSettings::wanted_by(options, !budgets.empty()))
    fail<UsageError>("there is no estimate for fixed grids. Leave out --dry-run.");
  QuantizeSettings settings(options, budgets);
  ThreadPool threads(options.runtime.threads);
  Engine source(load_for_estimate(model, options), threads, settings.own_runtime(), kLongestWindow);
  const Bundle& bundle = source.bundle();
  if (source.is_encoder_decoder() && (settings.has_calibration() || settings.has_data()))
    fail<UsageError>("{} must answer its samples, and a dry run fetches no weights. Leave out --calib and --data.",
                     bundle.name);
  const QuantizePlan plan(source, settled(settings, source));
  const QuantizeCosts costs(plan, source, settings);
  std::vector<QuantizeEstimate> estimates;
  estimates.reserve(plan.targets.size());
  for (const QuantizeTarget& target : plan.targets)
    estimates.push_back({target.output, bundle.bytes, target.bytes, bits_per_weight(target.bytes, bundle),
                         costs.memory_bytes, costs.seconds, costs.disk_bytes});
  return estimates;
}

QuantizeEstimate estimate_quantize(const std::string& model, const QuantizeOptions& options) {
  return estimate_quantize(model, options, {})[0];
}

std::vector<QuantizeReport> quantize(const std::string& model, const QuantizeOptions& options,
                                     const std::vector<SizeBudget>& budgets) {
  if (std::optional<GridSettings> grids = GridSettings::wanted_by(options, !budgets.empty())) {
    if (const std::shared_ptr<comm::Group> ranks = ranks_for(options.runtime)) {
      if (ranks->rank() > 0) return {};
      warn("the work on fixed grids is not divided among ranks, so rank 0 does it all");
    }
    return {quantize_on_grids(model, std::move(*grids))};
  }
  return QuantizeJob(model, options, budgets).run();
}

QuantizeReport quantize(const std::string& model, const QuantizeOptions& options) {
  const std::vector<QuantizeReport> reports = quantize(model, options, {});
  return reports.empty() ? QuantizeReport() : reports[0];
}

}  // namespace planish
