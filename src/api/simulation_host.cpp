#include "api/simulation_host.h"

#include "api/engine.h"
#include "api/export.h"
#include "api/grid_settings.h"
#include "api/simulation_json.h"
#include "base/strings.h"
#include "calib/dataset.h"
#include "compiler/compile.h"
#include "runtime/inputs.h"
#include "sim/automatic.h"
#include "sim/calibrator.h"
#include "sim/encodings_file.h"
#include "sim/export.h"

namespace planish::python_host {
namespace {

Json json_of(const std::string& text) { return parse_json(text, "the settings"); }

std::shared_ptr<sim::MarkedModel> marked_source(const Bundle& bundle, const sim::Setup& setup, const Json& settings) {
  require_graph(bundle);
  const bool is_rounded = has_rounded_weights(bundle);
  if (is_rounded != settings.value("quantized", is_rounded))
    fail<UsageError>("{}", is_rounded ? "the model is quantized already. Use QuantizationSimModel.from_onnx_qdq()."
                                      : "the model has no DequantizeLinear nodes. Use QuantizationSimModel().");
  auto model = mark_bundle(bundle, setup.config, settings.value("folds", false), false);
  if (is_rounded && model->stored_grids.empty())
    fail("the model is quantized, but on no fixed grids. Start from the float model.");
  return model;
}

Json port_json(const std::string& name, const TensorType& type) {
  Json shape = Json::array();
  for (const Dim& dim : type.shape)
    shape.push_back(dim.known() ? Json(*dim.known()) : dim.has_unknown() ? Json() : Json(dim.text()));
  return {{"name", name}, {"dtype", name_of(type.dtype)}, {"shape", shape}};
}

}  // namespace

struct Simulation::State {
  State(const std::string& model, const Json& settings, const RuntimeOptions& runtime)
      : threads(runtime.threads),
        setup(setup_from(settings)),
        source(load_bundle(model, Contents::everything, runtime, Purpose::exactness), threads, runtime),
        simulation(marked_source(source.bundle(), setup, settings), setup, {source.backend(), threads}) {}

  sim::Simulation& changing() {
    if (calibrator) fail<UsageError>("the encodings are being computed. Change the simulation before or after that.");
    executor.reset();
    return simulation;
  }

  Sample sample_of(const Batch& batch, bool calibrates) const {
    const Values& ports = source.bundle().graph.inputs();
    for (const auto& entry : batch)
      if (!std::ranges::count(ports, entry.first, &Value::name))
        fail("the model has no input called '{}'.", printable(entry.first));
    Sample sample = ordered_inputs(source.bundle().graph, batch);
    if (!calibrates) return sample;
    for (size_t index = 0; const Value* port : ports) {
      const Tensor& tensor = sample[index++];
      try {
        check_sample(tensor, *port, false);
        if (!tensor.shape().empty() && tensor.shape()[0] == 0) fail("'{}' is empty", port->name);
      } catch (const Error& error) {
        fail("cannot calibrate: {}. Check the data.", error.what());
      }
    }
    return sample;
  }

  std::vector<Sample> samples_of(const std::vector<Batch>& batches) const {
    std::vector<Sample> samples;
    samples.reserve(batches.size());
    for (const Batch& batch : batches) samples.push_back(sample_of(batch, true));
    return samples;
  }

  sim::Metric metric_of(const Metric& metric) {
    return [this, &metric](sim::Simulation&) {
      executor.reset();
      const double score = metric();
      executor.reset();
      return score;
    };
  }

  double float_score(const Metric& metric) {
    const sim::Simulation unchanged = simulation;
    for (sim::TensorQuantizer& one : changing().quantizers()) one.is_enabled = false;
    const std::shared_ptr<void> restore(nullptr, [&](void*) { changing() = unchanged; });
    return metric();
  }

  ThreadPool threads;
  sim::Setup setup;
  Engine source;
  sim::Simulation simulation;
  std::optional<sim::Calibrator> calibrator;
  std::optional<Executor> executor;
};

Simulation::Simulation(const std::string& model, const std::string& settings, const RuntimeOptions& runtime) {
  Engine::refuse_simulator(runtime.backend, "find fixed grids");
  state_ = std::make_unique<State>(model, json_of(settings), runtime);
}
Simulation::Simulation(Simulation&&) noexcept = default;
Simulation& Simulation::operator=(Simulation&&) noexcept = default;
Simulation::~Simulation() = default;

std::string Simulation::outline() const {
  Json json{{"steps", outline_json(state_->simulation.model().outline)},
            {"inputs", Json::array()},
            {"parameters", Json::array()},
            {"activations", Json::array()}};
  const Graph& graph = state_->source.bundle().graph;
  for (const Value* input : graph.inputs()) json["inputs"].push_back(port_json(input->name, input->type));
  for (const Output& output : graph.outputs()) json["outputs"].push_back(port_json(output.name, output.value->type));
  for (const sim::TensorQuantizer& one : state_->simulation.quantizers())
    for (const std::string& tensor : one.tensors)
      json[one.is_parameter() ? "parameters" : "activations"].push_back(tensor);
  return json_text(json);
}

std::string Simulation::quantizer(const std::string& tensor, bool fits) {
  sim::TensorQuantizer& one = state_->simulation.at(tensor);
  if (fits && state_->simulation.is_constant(one)) state_->simulation.grid_of(one);
  return json_text(quantizer_json(one));
}

void Simulation::set_quantizer(const std::string& tensor, const std::string& patch_text) {
  const Json patch = json_of(patch_text);
  sim::Simulation& simulation = state_->changing();
  sim::TensorQuantizer one = simulation.at(tensor);
  one.rule = sim::RangeRule::parse(patch.value("ranges", one.rule.text()));
  for (const auto& [key, end] : {std::pair{"lowest", &one.lowest}, {"highest", &one.highest}})
    if (patch.contains(key)) *end = patch[key].is_null() ? std::nullopt : std::optional(patch[key].get<float>());
  if (patch.value("forgets", false)) one.observed = {};
  if (const Grid grid = patched_grid(one.grid, patch); grid != one.grid) {
    if (one.is_frozen && patch.value("frozen", true))
      fail<UsageError>("the encodings of {} are frozen. Make a new simulation to change them.", printable(tensor));
    simulation.set_grid(one, grid);
  }
  one.is_enabled = patch.value("enabled", one.is_enabled);
  one.is_frozen = patch.value("frozen", one.is_frozen);
  if (one.is_frozen && one.is_enabled && simulation.is_constant(one)) simulation.grid_of(one);
  if (one.is_frozen && one.is_enabled && !one.grid.is_fitted())
    fail<UsageError>("{} has no range to freeze. Compute the encodings first.", printable(tensor));
  simulation.at(tensor) = std::move(one);
}

void Simulation::load_encodings(const std::string& text, const std::string& origin, const std::string& settings_text) {
  const Json settings = json_of(settings_text);
  sim::Simulation& simulation = state_->changing();
  std::map<std::string, Grid> grids = sim::parse_encodings(text, origin, simulation);
  if (settings.value("parameters_only", false))
    std::erase_if(grids, [&](const auto& entry) { return !simulation.at(entry.first).is_parameter(); });
  for (const sim::TensorQuantizer& one :
       settings.value("strict", false) ? simulation.quantizers() : std::span<sim::TensorQuantizer>()) {
    const auto given = grids.find(one.name());
    if (one.is_enabled && one.grid.type.has_scale() && (given == grids.end() || given->second.type != one.grid.type))
      fail("{} gives {} {}, and the simulation has {}. Pass strict=False to follow the file.", origin,
           printable(one.name()), given == grids.end() ? "no encoding" : given->second.type.text(),
           one.grid.type.text());
  }
  simulation.adopt(grids, settings.value("freezes", false), settings.value("disables_others", true));
}

void Simulation::start_calibration() { state_->calibrator.emplace(state_->changing()); }

void Simulation::finish_calibration(bool keeps) {
  const std::shared_ptr<void> end(nullptr, [&](void*) { state_->calibrator.reset(); });
  if (keeps && state_->calibrator) state_->calibrator->finish(false);
}

Batch Simulation::run(const Batch& inputs) {
  State& state = *state_;
  const Sample sample = state.sample_of(inputs, state.calibrator.has_value());
  if (!state.calibrator && !state.executor)
    state.executor.emplace(compile(sim::finished_graph(state.simulation), state.source.backend()), state.threads);
  const Views results =
      state.calibrator ? state.calibrator->run(views_of(sample)) : state.executor->run(views_of(sample));
  Batch outputs;
  for (size_t index = 0; const Output& output : state.source.bundle().graph.outputs())
    outputs[output.name] = results[index++].copy();
  return outputs;
}

Batch Simulation::layer_outputs(const Batch& inputs) {
  return sim::layer_outputs(state_->simulation, views_of(state_->sample_of(inputs, false)),
                            sim::Simulation::everything);
}

void Simulation::apply(const std::string& method, const std::vector<Batch>& batches, const std::string& settings_text) {
  const Json given = json_of(settings_text);
  const std::vector<Sample> samples = state_->samples_of(batches);
  sim::MethodSettings settings{samples};
  settings.steps = given.value("steps", settings.steps);
  settings.candidates = given.value("candidates", settings.candidates);
  settings.skipped = given.value("skipped", settings.skipped);
  if (!sim::Method::named(method)) fail<UsageError>("there is no method '{}'.", printable(method));
  sim::Method::named(method)->run(state_->changing(), settings);
}

std::string Simulation::mix_precisions(const std::string& settings_text, const Metric& rank, const Metric& judge) {
  const Json settings = json_of(settings_text);
  sim::MixedPrecision mixing{{}, state_->metric_of(rank), state_->metric_of(judge)};
  std::ranges::transform(settings.at("candidates"), std::back_inserter(mixing.candidates), precision_from);
  if (!settings.at("allowed_drop").is_null())
    mixing.least_score = state_->float_score(judge) - settings["allowed_drop"].get<double>();
  return json_text(pareto_json(sim::choose_precisions(state_->changing(), mixing)));
}

std::string Simulation::search(const std::vector<Batch>& batches, const std::vector<Batch>& probes, const Metric& judge,
                               double allowed_drop) {
  const std::vector<Sample> samples = state_->samples_of(batches);
  const double best = state_->float_score(judge);
  const sim::AutomaticOutcome outcome = sim::quantize_automatically(
      state_->changing(), {samples}, state_->samples_of(probes), state_->metric_of(judge), best - allowed_drop);
  Json json{{"float_score", best}, {"met", outcome.is_met}, {"pareto", pareto_json(outcome.pareto)}};
  for (const sim::Attempt& attempt : outcome.attempts)
    json["attempts"].push_back({{"method", attempt.method}, {"score", attempt.score ? Json(*attempt.score) : Json()}});
  return json_text(json);
}

Batch Simulation::altered_constants() {
  Batch altered = state_->simulation.altered_constants();
  for (auto& [name, numbers] : altered) numbers = state_->simulation.model().in_source_layout(name, numbers);
  return altered;
}

void Simulation::write(const std::string& path, const std::string& form, bool writes_model) {
  const Bundle& source = state_->source.bundle();
  if (writes_model) require_not_an_input(path, source.files);
  if (form == "float") return sim::write_float_onnx(state_->simulation, source, path);
  if (form != "saved") return sim::write_with_encodings(state_->simulation, source, path, form, writes_model);
  ModelFacts facts = source.facts;
  facts.measurements.clear();
  save_bundle({.name = source.name,
               .graph = sim::finished_graph(state_->simulation),
               .facts = facts,
               .tokenizer = source.tokenizer},
              path, {});
}

std::string place_quantizers(const std::string& outline, const std::string& settings) {
  Json states = Json::array();
  for (const sim::TensorQuantizer& one :
       sim::place_quantizers(outline_from(json_of(outline)), setup_from(json_of(settings))))
    states.push_back(quantizer_json(one));
  return json_text(states);
}

struct RangeFinder::State : sim::RangeObserver {};

RangeFinder::RangeFinder() : state_(std::make_unique<State>()) {}
RangeFinder::RangeFinder(RangeFinder&&) noexcept = default;
RangeFinder& RangeFinder::operator=(RangeFinder&&) noexcept = default;
RangeFinder::~RangeFinder() = default;

void RangeFinder::add(const Tensor& numbers) { state_->add(converted(numbers, DType::f32).values<float>(), true); }

std::pair<float, float> RangeFinder::range(const std::string& state) const {
  const Json json = json_of(state);
  const sim::RangeRule rule = sim::RangeRule::parse(json.at("ranges").get<std::string>());
  return state_->suits(rule) ? state_->range(rule, patched_grid({}, json)) : state_->extremes();
}

std::string fit_rows(const Tensor& rows, const std::string& state) {
  const Json json = json_of(state);
  sim::TensorQuantizer one{.grid = patched_grid({}, json)};
  one.grid.axis = 0;
  ThreadPool threads(0);
  sim::fit_to_constant(one.grid, converted(rows, DType::f32),
                       sim::RangeRule::parse(json.at("ranges").get<std::string>()), threads);
  return json_text(quantizer_json(one));
}

}  // namespace planish::python_host
