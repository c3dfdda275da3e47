// python/planish wraps all of this. Results are dicts, with the names of the command's JSON fields.

#include <array>
#include <cmath>

#include "api/analyze.h"
#include "api/python_host.h"
#include "base/units.h"
#include "extension/keywords.h"
#include "extension/operations.h"
#include "extension/simulation.h"
#include "planish/planish.h"

namespace planish::python {
namespace {

void put_estimate(nb::dict& fields, const std::string& name, const std::optional<Estimate>& estimate) {
  fields[name.c_str()] = estimate ? std::optional(estimate->value) : std::nullopt;
  const bool has_error = estimate && !std::isnan(estimate->standard_error);
  fields[(name + "_stderr").c_str()] = has_error ? std::optional(estimate->standard_error) : std::nullopt;
}

void put_scores(nb::dict& fields, const Scores& scores) {
  fields["count"] = scores.count;
  put_estimate(fields, "kl", scores.kl);
  put_estimate(fields, "top1_agreement", scores.top1_agreement);
  put_estimate(fields, "relative_error", scores.relative_error);
}

std::unique_ptr<Model> load_model(const nb::bytes& name, const Keywords& keywords) {
  LoadOptions options;
  keywords.read(options.runtime);
  keywords.read(options.runtime.pim);
  keywords.read("context", options.context);
  keywords.read("draft", options.draft);
  keywords.read("skip_padding", options.skip_padding);
  keywords.read("split", options.runtime.split);
  keywords.read_precision(options.runtime);
  return long_call([&, path = bytes_of(name)] { return std::make_unique<Model>(path, options); });
}

nb::list ports_of(const std::vector<TensorInfo>& tensors) {
  nb::list ports;
  for (const TensorInfo& tensor : tensors)
    ports.append(nb::make_tuple(text_of(tensor.name), name_of(tensor.dtype), tensor.shape));
  return ports;
}

nb::dict info_of(const Model& model) {
  const ModelInfo info = long_call([&] { return model.info(); });
  nb::dict fields;
  nb::list files;
  for (const std::string& file : info.files) files.append(text_of(file));
  fields["name"] = text_of(info.name);
  fields["files"] = files;
  fields["task"] = text_of(info.task);
  fields["inputs"] = ports_of(info.inputs);
  fields["outputs"] = ports_of(info.outputs);
  return fields;
}

nb::dict run_model(Model& model, const nb::dict& arrays) {
  const std::map<std::string, Tensor> inputs = tensors_of(arrays);
  nb::dict outputs;
  for (const auto& [name, tensor] : long_call([&] { return model.run(inputs); }))
    outputs[text_of(name)] = array_of(tensor);
  return outputs;
}

nb::dict generate_text(Model& model, const nb::kwargs& values) {
  const Keywords keywords(values);
  GenerateOptions options;
  keywords.read("max_tokens", options.max_tokens);
  keywords.read("temperature", options.sampling.temperature);
  keywords.read("top_k", options.sampling.top_k);
  keywords.read("top_p", options.sampling.top_p);
  keywords.read("min_p", options.sampling.min_p);
  keywords.read("repetition_penalty", options.sampling.repetition_penalty);
  keywords.read("seed", options.sampling.seed);
  keywords.read("stop", options.stop);
  keywords.read("ignore_eos", options.ignore_end_of_text);
  keywords.read("speculate", options.speculate);
  const nb::object on_text = values["on_text"];
  if (!on_text.is_none()) options.on_text = [&](std::string_view piece) { call_back([&] { on_text(piece); }); };

  std::optional<std::string> prompt;
  std::vector<std::pair<std::string, std::string>> turns;
  std::string variables;
  keywords.read("prompt", prompt);
  keywords.read("messages", turns);
  keywords.read("template_variables", variables);
  std::vector<Message> messages;
  messages.reserve(turns.size());
  for (const auto& [role, content] : turns) messages.push_back({role, content});
  const Generation result =
      long_call([&] { return prompt ? model.generate(*prompt, options) : model.chat(messages, options, variables); });

  constexpr std::array kReasons{"end_of_text", "stop_string", "max_tokens", "context_full"};
  nb::dict fields;
  fields["text"] = result.text;
  fields["ids"] = result.ids;
  fields["prompt_ids"] = result.prompt_ids;
  fields["stop_reason"] = kReasons.at(static_cast<size_t>(result.stop_reason));
  fields["prompt_tokens_per_s"] = result.prompt_tokens_per_s;
  fields["decode_tokens_per_s"] = result.decode_tokens_per_s;
  fields["proposed_tokens"] = result.proposed_tokens;
  fields["accepted_tokens"] = result.accepted_tokens;
  return fields;
}

nb::dict predict_task(Model& model, const nb::kwargs& values) {
  const Keywords keywords(values);
  TaskInput input;
  keywords.read("text", input.text);
  keywords.read("text_pair", input.text_pair);
  keywords.read("image", input.image);
  keywords.read("preprocess", input.preprocess);
  keywords.read("top", input.top);
  const TaskResult result = long_call([&] { return model.predict(input); });

  nb::list findings;
  for (const Finding& finding : result.findings)
    findings.append(nb::make_tuple(text_of(finding.label), text_of(finding.text), finding.score, finding.id,
                                   finding.start, finding.end));
  nb::dict fields;
  fields["task"] = text_of(result.task);
  fields["findings"] = findings;
  fields["embedding"] = result.embedding;
  return fields;
}

nb::dict transcribe_audio(Model& model, const nb::bytes& path, const nb::kwargs& values) {
  const Keywords keywords(values);
  TranscribeOptions options;
  keywords.read("language", options.language);
  keywords.read("translate", options.translate);
  const Transcript result = long_call([&, file = bytes_of(path)] { return model.transcribe(file, options); });
  nb::dict fields;
  fields["text"] = result.text;
  fields["language"] = result.language;
  fields["ids"] = result.ids;
  return fields;
}

nb::dict pim_report_of(const Model& model) {
  const PimReport report = model.pim_report();
  nb::dict fields;
  fields["device"] = text_of(report.device);
  fields["cycle_ns"] = report.cycle_ns;
  fields["kernel_cycles"] = report.kernel_cycles;
  fields["total_cycles"] = report.total_cycles;
  fields["host_only_cycles"] = report.host_only_cycles;
  fields["offloaded_cycles"] = report.offloaded_cycles;
  fields["estimated_cycles"] = report.estimated_cycles;
  fields["load_cycles"] = report.load_cycles;
  fields["picojoules"] = report.picojoules;
  fields["host_only_picojoules"] = report.host_only_picojoules;
  fields["checked_commands"] = report.checked_commands;
  nb::list layers;
  for (const PimLayer& layer : report.layers)
    layers.append(nb::make_tuple(text_of(layer.name), layer.kernel, layer.is_offloaded, layer.reason, layer.calls,
                                 layer.cycles, layer.host_only_cycles, layer.picojoules, layer.host_only_picojoules));
  fields["layers"] = layers;
  return fields;
}

uint64_t save_model(const Model& model, const nb::bytes& path, const nb::kwargs& values) {
  SaveOptions options;
  const Keywords keywords(values);
  keywords.read("opset", options.opset);
  keywords.read("format", options.format);
  return long_call([&, output = bytes_of(path)] { return model.save(output, options); });
}

nb::dict fields_of(const QuantizeReport& report) {
  nb::dict fields;
  put_scores(fields, report.scores.value_or(Scores{}));
  put_estimate(fields, "source_accuracy", report.source.accuracy);
  put_estimate(fields, "accuracy", report.result.accuracy);
  put_estimate(fields, "source_spearman", report.source.spearman);
  put_estimate(fields, "spearman", report.result.spearman);
  fields["output"] = text_of(report.output);
  fields["bytes"] = report.result.bytes;
  fields["source_bytes"] = report.source.bytes;
  fields["bits_per_weight"] = report.result.bits_per_weight;
  fields["types"] = report.types;
  fields["verdict"] = text_of(report.verdict);
  fields["data"] = text_of(report.data);
  fields["calibration"] = text_of(report.calibration);
  fields["calibration_tokens"] = report.calibration_tokens;
  fields["calibration_samples"] = report.calibration_samples;
  for (const auto& [prefix, side] : {std::pair{std::string(), &report.result}, {"source_", &report.source}}) {
    fields[(prefix + "prompt_tokens_per_s").c_str()] = side->prompt_tokens_per_s;
    fields[(prefix + "decode_tokens_per_s").c_str()] = side->decode_tokens_per_s;
    fields[(prefix + "latency_ms").c_str()] = side->latency_ms;
  }
  fields["seconds"] = report.seconds;
  return fields;
}

nb::dict quantize_model(const nb::bytes& model, const nb::kwargs& values) {
  const Keywords keywords(values);
  QuantizeOptions options;
  std::optional<std::string> size;
  std::optional<std::string> memory;
  keywords.read(options.runtime);
  keywords.read("output", options.output);
  keywords.read_grids(options);
  keywords.read("encodings_version", options.encodings_version);
  keywords.read("candidates", options.candidates);
  keywords.read("metric_command", options.metric_command);
  if (const nb::object metric = values["metric"]; !metric.is_none())
    options.metric = [function = nb::handle(metric)](const std::string& file) {
      double score = 0;
      call_back([&] { score = nb::cast<double>(function(text_of(file))); });
      return score;
    };
  keywords.read("bits", options.bits);
  keywords.read("size", size);
  keywords.read_calibration(options);
  keywords.read("requantize", options.requantize);
  keywords.read("max_kl", options.max_kl);
  keywords.read("max_drop", options.max_drop);
  keywords.read("memory", memory);
  keywords.read("context", options.context);
  keywords.read("recipe", options.recipe);
  keywords.read("work_dir", options.work_dir);
  keywords.read("format", options.format);
  if (size) options.size = parse_bytes(*size);
  if (memory) options.memory = parse_bytes(*memory);
  const QuantizeReport report = long_call([&, name = bytes_of(model)] { return quantize(name, options); });
  nb::dict fields = fields_of(report);
  for (const auto& [key, trials] : {std::pair{"attempts", &report.attempts}, {"pareto", &report.pareto}}) {
    nb::list list;
    for (const QuantizeReport::Trial& trial : *trials)
      list.append(nb::make_tuple(text_of(trial.name), trial.precision, trial.cost, trial.drop, trial.is_kept));
    fields[key] = list;
  }
  return fields;
}

std::string analyze_model(const nb::bytes& model, const nb::kwargs& values) {
  const Keywords keywords(values);
  QuantizeOptions options;
  keywords.read(options.runtime);
  keywords.read_calibration(options);
  keywords.read_grids(options);
  return long_call([&, name = bytes_of(model)] { return analyze_to_json(name, options); });
}

void put_costs(nb::dict& fields, CompressReport::Cost source, CompressReport::Cost result) {
  fields["macs"] = std::llround(result.macs);
  fields["source_macs"] = std::llround(source.macs);
  fields["parameters"] = std::llround(result.parameters);
  fields["source_parameters"] = std::llround(source.parameters);
}

nb::dict compress_model(const nb::bytes& model, const nb::kwargs& values) {
  const Keywords keywords(values);
  CompressOptions options;
  keywords.read(options.runtime);
  keywords.read_calibration(options);
  keywords.read("output", options.output);
  keywords.read("macs", options.macs);
  keywords.read("parameters", options.parameters);
  keywords.read("ratios", options.ratios);
  keywords.read("method", options.method);
  keywords.read("multiple", options.multiple);
  keywords.read("tune", options.tunes);
  const CompressReport report = long_call([&, name = bytes_of(model)] { return compress(name, options); });

  nb::list layers;
  for (const CompressReport::Layer& layer : report.layers) {
    nb::dict entry;
    entry["name"] = text_of(layer.name);
    entry["method"] = layer.method;
    entry["rank"] = layer.rank;
    put_costs(entry, layer.source, layer.result);
    layers.append(entry);
  }
  nb::dict fields = fields_of(report.measured);
  put_costs(fields, report.source, report.result);
  fields["layers"] = layers;
  return fields;
}

nb::dict evaluate_model(const nb::bytes& model, const nb::kwargs& values) {
  const Keywords keywords(values);
  EvaluateOptions options;
  keywords.read(options.runtime);
  keywords.read(options.runtime.pim);
  keywords.read_precision(options.runtime);
  keywords.read("data", options.data);
  keywords.read("data_batches", options.data_batches);
  keywords.read("reference", options.reference);
  keywords.read("context", options.context);
  keywords.read("skip", options.skip);
  keywords.read("limit", options.limit);
  keywords.read("preprocess", options.preprocess);
  const Evaluation evaluation = long_call([&, name = bytes_of(model)] { return evaluate({name}, options); });

  const Scores& scores = evaluation.results.at(0);
  nb::dict fields;
  put_scores(fields, scores);
  put_estimate(fields, "accuracy", scores.accuracy);
  put_estimate(fields, "perplexity", scores.perplexity);
  put_estimate(fields, "spearman", scores.spearman);
  for (const auto& [name, found] : {std::pair{"token_differences", scores.token_differences},
                                    {"template_differences", scores.template_differences}})
    fields[name] =
        found ? nb::make_tuple(found->compared, found->differing, text_of(found->first)) : nb::object(nb::none());
  fields["model"] = text_of(scores.model);
  fields["data"] = text_of(evaluation.data);
  return fields;
}

void make_vptq_layer(VptqLayer* self, const std::string& settings, const nb::dict& arrays, const nb::kwargs& values) {
  const Keywords keywords(values);
  RuntimeOptions options;
  keywords.read("threads", options.threads);
  keywords.read("backend", options.backend);
  const std::map<std::string, Tensor> tensors = tensors_of(arrays);
  new (self) VptqLayer(std::move(*long_call([&] { return std::make_unique<VptqLayer>(settings, tensors, options); })));
}

// Messages quote files, whose text need not be UTF-8.
void raise_error(const char* kind, const Error& error) {
  PyErr_SetObject(nb::module_::import_("planish._errors").attr(kind).ptr(), text_of(error.what()).ptr());
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UsageError& error) {
    raise_error("UsageError", error);
  } catch (const BudgetError& error) {
    raise_error("BudgetError", error);
  } catch (const Error& error) {
    raise_error("Error", error);
  }
}

void define_module(nb::module_& module) {
  nb::set_leak_warnings(false);  // a Model that a daemon thread or a traceback holds at exit is no leak of ours
  nb::register_exception_translator(translate_error);
  module.def("version", version);
  module.def("show_progress", show_progress);
  module.def("set_python", [](const nb::bytes& python) { python_host::set_python(bytes_of(python)); });
  module.def("quantize", quantize_model);
  module.def("analyze", analyze_model);
  define_simulation(module);
  define_operations(module);
  module.def("compress", compress_model);
  module.def("evaluate", evaluate_model);
  nb::class_<Model>(module, "Model")
      .def("__init__",
           [](Model* self, const nb::bytes& name, const nb::kwargs& values) {
             new (self) Model(std::move(*load_model(name, Keywords(values))));
           })
      .def("info", info_of)
      .def("run", run_model)
      .def("generate", generate_text)
      .def("predict", predict_task)
      .def("transcribe", transcribe_audio)
      .def("pim_report", pim_report_of)
      .def("save", save_model);
  nb::class_<VptqLayer>(module, "VptqLayer")
      .def("__init__", make_vptq_layer)
      .def("multiply",
           [](VptqLayer& layer, const nb::dict& arrays) {
             return array_of(long_call([&, x = tensors_of(arrays).at("x")] { return layer.multiply(x); }));
           })
      .def("expand", [](VptqLayer& layer) { return array_of(long_call([&] { return layer.expand(); })); });
}

}  // namespace
}  // namespace planish::python

NB_MODULE(_native, module) { planish::python::define_module(module); }  // NOLINT(performance-unnecessary-value-param)
