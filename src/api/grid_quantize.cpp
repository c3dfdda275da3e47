#include "api/grid_quantize.h"

#include "api/accuracy_budget.h"
#include "api/export.h"
#include "api/quantize_report.h"
#include "base/json.h"
#include "base/process.h"
#include "base/strings.h"
#include "base/temporary_folder.h"
#include "convert/onnx/export/export.h"
#include "convert/onnx/import.h"
#include "eval/sample_scorer.h"
#include "sim/automatic.h"
#include "sim/encodings_file.h"
#include "sim/export.h"
#include "sim/output_distance.h"

namespace planish {
namespace {

/// A float ONNX file with its encodings beside it.
class EncodingsOutput final : public QuantizedFile {
 public:
  EncodingsOutput(Path path, sim::Simulation& simulation, const Bundle& source, const GridSettings& settings)
      : path_(std::move(path)), simulation_(simulation), source_(source), settings_(settings) {}

  void set_recipe(std::string) override {}
  uint64_t bytes_for(const Graph&) const override { return source_.facts.parameters * sizeof(float); }
  void open(uint64_t bytes) override {
    OutputFile(path_).require_space(bytes);
    folder_.emplace(path_);
  }
  void write(Graph&) override {
    const std::string& version = settings_.options.encodings_version;
    sim::write_with_encodings(simulation_, source_, pending(), version.empty() ? "1.0.0" : version);
  }
  Bundle reopen(Contents) const override {
    Bundle bundle = import_onnx(pending(), path_);
    const sim::Setup setup{sim::RuntimeConfig::load("default")};
    sim::Simulation loaded(std::make_shared<sim::MarkedModel>(sim::mark_onnx(pending(), settings_.setup.config, false)),
                           setup, simulation_.compute());
    loaded.adopt(sim::parse_encodings(read_text_file(sim::encodings_path(pending()), kMaxJsonBytes), path_, loaded),
                 true, true);
    bundle.graph = sim::finished_graph(loaded);
    bundle.weight_types.clear();
    bundle.onnx = {};
    return bundle;
  }
  void commit(const std::string&) override {
    std::vector<Path> names{sim::encodings_path(path_.filename()), onnx_data_path(path_.filename()), path_.filename()};
    std::erase_if(names, [&](const Path& name) { return !exists(folder_->path() / name); });
    folder_->publish(names);
  }

 private:
  Path pending() const { return folder_->path() / path_.filename(); }

  Path path_;
  sim::Simulation& simulation_;
  const Bundle& source_;
  const GridSettings& settings_;
  std::optional<TemporaryFolder> folder_;
};

// The file's name is an argument, and never part of the shell's text.
double score_by_command(const std::string& command, const Path& file) {
  const ProcessResult result = run_process({"/bin/sh", "-c", command + " \"$1\"", "sh", file});
  const std::string_view output(result.output.data(), result.output.find_last_not_of(" \t\r\n") + 1);
  const std::string_view line = output.substr(output.find_last_of("\r\n") + 1);
  const std::optional<double> score = parse_number(line.substr(line.find_last_of(" \t=:") + 1));
  if (!result.failure.empty())
    fail("the metric command ended with {}: {}. Try it on a model by hand.", result.failure, printable(line));
  if (!score) fail("the metric command must print its score last, and ended with '{}'.", printable(line));
  return *score;
}

class GridJob {
 public:
  GridJob(const std::string& model, GridSettings settings)
      : settings_(std::move(settings)),
        options_(settings_.options),
        threads_(options_.runtime.threads),
        source_(load_bundle(model, Contents::everything, options_.runtime, Purpose::exactness), threads_,
                settings_.for_data.own_runtime()),
        output_(checked_output()),
        simulation_(settings_.simulation_of(source_)),
        data_(source_, settings_.for_data) {}

  QuantizeReport run() {
    OutputFile(output_).require_space(0);
    if (settings_.given_recipe) settings_.given_recipe->warn_if_calibration_differs(data_);
    settings_.prepare(simulation_, source_, data_, settings_.search == GridSettings::Search::mixed);
    QuantizeReport searched;
    if (settings_.search != GridSettings::Search::none) search(searched);

    Graph graph = sim::finished_graph(simulation_);
    const std::unique_ptr<QuantizedFile> file = write(simulation_, graph, output_);
    QuantizeReport report = measure(*file, data_.judged, compare_with_source);
    if (const AccuracyBudget budget(options_);
        !has_metric() && budget.limit() > 0 && !(budget.harm(report).value <= budget.limit()))
      fail<BudgetError>("{} does not meet {}: on data that no search saw, it has {}. Allow that much, or {}.",
                        source_.bundle().name, budget.flag(), budget.text(budget.harm(report)),
                        settings_.search == GridSettings::Search::none ? "use --method auto" : "give more data");
    report.layers = layers_of(graph, errors(), *file);
    std::tie(report.attempts, report.pareto) = std::tie(searched.attempts, searched.pareto);
    data_.describe_calibration(report);
    file->commit(report.scores ? measurements_of(report) : "");
    report.seconds = watch_.seconds();
    return report;
  }

 private:
  bool has_metric() const { return options_.metric || !options_.metric_command.empty(); }

  Path checked_output() {
    const Bundle& bundle = source_.bundle();
    Engine::refuse_simulator(options_.runtime.backend, "quantize");
    if (ort::provider_of(options_.runtime.backend))
      fail<UsageError>(
          "fixed grids are found on the cpu or cuda back end. Measure the result on others with `planish eval`.");
    settings_.for_data.settle_for(source_);
    // Only prepare() knows whether these grids need samples.
    settings_.for_data.generates_pictures = false;
    settings_.for_data.recipe.rounding = Recipe::Rounding::nearest;
    const std::string ending = options_.format == "planish" ? ".planish"
                               : options_.format == "onnx"  ? ".qdq.onnx"
                                                            : ".aimet.onnx";
    Path output = options_.output.empty() ? source_stem(bundle) + ending : options_.output;
    for (const Path& written : {output, options_.format == "aimet" ? sim::encodings_path(output) : output}) {
      require_safe_output(written, bundle, settings_.for_data);
      require_not_an_input(written, {options_.encodings, options_.config, options_.recipe});
    }
    return output;
  }

  std::unique_ptr<QuantizedFile> write(sim::Simulation& simulation, Graph& graph, const Path& path) {
    ModelFacts facts = source_.bundle().facts;
    facts.recipe = settings_.recipe_text(data_);
    facts.measurements.clear();
    std::unique_ptr<QuantizedFile> file =
        options_.format == "aimet" ? std::make_unique<EncodingsOutput>(path, simulation, source_.bundle(), settings_)
                                   : QuantizedFile::make(path, source_, facts, settings_.for_data, data_);
    file->open(file->bytes_for(graph));
    Graph written = graph.clone();
    file->write(written);
    return file;
  }

  QuantizeReport measure(const QuantizedFile& file, const JudgedData& data, Comparison* compare) {
    Engine result(file.reopen(Contents::everything), threads_, options_.runtime);
    return compare(result, source_, data);
  }

  // The higher the better.
  double score(sim::Simulation& simulation) {
    const TemporaryFolder folder(output_);
    const Path path = folder.path() / output_.filename();
    Graph graph = sim::finished_graph(simulation);
    const std::unique_ptr<QuantizedFile> file = write(simulation, graph, path);
    if (!has_metric()) {
      // A search keeps what only just passes, which would as likely as not fail on other data.
      const Estimate harm = AccuracyBudget(options_).harm(measure(*file, data_.searched, score_against_source));
      return -(harm.value + harm.standard_error);
    }
    file->commit("");
    const double given = options_.metric ? options_.metric(path) : score_by_command(options_.metric_command, path);
    if (!std::isfinite(given)) fail("the metric gave {}. It must give a finite number.", given);
    return given;
  }

  std::vector<sim::Precision> candidates() const {
    const sim::Precision given{settings_.setup.activations, settings_.setup.weights};
    return !settings_.candidates.empty()
               ? settings_.candidates
               : std::vector{given, {NumberType{16}, NumberType{std::max(given.weights->bits, 8)}}};
  }

  void search(QuantizeReport& report) {
    const AccuracyBudget budget(options_);
    sim::Simulation floats = simulation_;
    for (sim::TensorQuantizer& one : floats.quantizers()) one.is_enabled = false;
    const double best = has_metric() ? score(floats) : 0;
    const sim::Metric judge = [&](sim::Simulation& simulation) { return score(simulation); };
    const std::vector<Sample> probes = probes_from(data_.searched, source_, settings_.for_data.effort);
    sim::AutomaticOutcome outcome;
    if (settings_.search == GridSettings::Search::automatic) {
      outcome = sim::quantize_automatically(simulation_, settings_.method_settings(data_), probes, judge,
                                            best - budget.limit());
    } else {
      const sim::OutputDistance distance(simulation_, probes);
      outcome.pareto =
          sim::choose_precisions(simulation_, {candidates(), sim::closeness(distance), judge, best - budget.limit()});
      outcome.is_met = outcome.pareto[0].is_taken;
    }
    if (!outcome.is_met)
      fail<BudgetError>(
          "{} does not meet {}: even with {} it is {:.3g} worse. Allow that much, or list a wider candidate.",
          source_.bundle().name, budget.flag(), outcome.pareto[0].precision.text(),
          best - outcome.pareto[0].score.value_or(NAN));
    const auto drop = [&](std::optional<double> score) { return score ? std::optional(best - *score) : std::nullopt; };
    for (const sim::Attempt& attempt : outcome.attempts)
      report.attempts.push_back({attempt.method, "", {}, drop(attempt.score), attempt.score.has_value()});
    for (const sim::ParetoPoint& point : outcome.pareto)
      report.pareto.push_back({point.group, point.precision.text(), point.cost, drop(point.score), point.is_taken});
  }

  std::map<std::string, double> errors() {
    std::map<std::string, double> all;
    for (sim::TensorQuantizer* weight : simulation_.product_weights()) {
      const Tensor exact = simulation_.numbers(weight->name());
      const bool is_chosen = weight->chosen() && weight->chosen()->numbers.size();
      all[weight->name()] =
          relative_distance(simulation_.grid_of(*weight).rounded(is_chosen ? weight->chosen()->numbers : exact), exact);
    }
    return all;
  }

  GridSettings settings_;
  const QuantizeOptions& options_;
  ThreadPool threads_;
  Engine source_;
  Stopwatch watch_;
  Path output_;
  sim::Simulation simulation_;
  QuantizeData data_;
};

}  // namespace

QuantizeReport quantize_on_grids(const std::string& model, GridSettings settings) {
  return GridJob(model, std::move(settings)).run();
}

}  // namespace planish
