#include "api/benchmark_subject.h"

#include "api/other_runtime.h"
#include "api/stand_in_inputs.h"
#include "convert/onnx/export/export.h"
#include "formats/npy.h"
#include "ops/indexing.h"

namespace planish {
namespace {

Tensor repeated_rows(const Tensor& given, int64_t axis, int64_t batch) {
  Index shape = given.shape();
  if (std::ssize(shape) <= axis || given.size() == 0) return given;
  const AxisSplit from(shape, axis);
  shape[axis] = batch;
  Tensor all(given.dtype(), shape);
  for (int64_t row = 0; row < from.outer * batch; ++row)
    copy_elements(TensorView(given), from.at(row / batch, row % batch % from.length), TensorView(all), row * from.inner,
                  from.inner);
  return all;
}

bool takes_batch(const Value* port) { return batch_axis(*port).has_value(); }

NamedTensors inputs_of_network(const Engine& engine, const BenchmarkOptions& options, int64_t batch) {
  const Bundle& bundle = engine.bundle();
  const Values& ports = bundle.graph.inputs();
  if (std::ranges::none_of(ports, takes_batch)) {
    const int64_t fixed = ports.empty() || ports[0]->type.rank() < 2 ? 1 : *ports[0]->shape()[0].known();
    if (batch != fixed) fail("{} takes only a batch of {}. Use --batch-sizes {}.", bundle.name, fixed, fixed);
  }
  if (const int64_t most = bundle.facts.head.positions;
      most && options.sequence_length > most && options.inputs.empty())
    fail("{} takes {} tokens at most. Lower --seq-len.", bundle.name, most);

  const Sample sample = stand_in_inputs(engine, builtin_evaluation_text(), batch, options.sequence_length);
  NamedTensors inputs;
  for (size_t index = 0; const Value* port : ports) inputs[port->name] = sample[index++];
  for (const auto& [name, tensor] : options.inputs) {
    const auto port = std::ranges::find(ports, name, &Value::name);
    if (port == ports.end())
      fail("{} has no input called '{}'. `planish inspect --ir graph` lists its inputs.", bundle.name, name);
    const std::optional<int64_t> axis = batch_axis(**port);
    inputs[name] = axis ? repeated_rows(tensor, *axis, batch) : tensor;
  }
  return inputs;
}

// If each has only one input, its name does not matter.
bool adopt(const NamedTensors& others, NamedTensors& own) {
  const auto counterpart = [&](const std::string& name) {
    return own.size() == 1 && others.size() == 1 ? others.begin() : others.find(name);
  };
  for (const auto& [name, tensor] : own) {
    const auto other = counterpart(name);
    if (other == others.end() || other->second.shape() != tensor.shape() ||
        is_float(other->second.dtype()) != is_float(tensor.dtype()))
      return false;
  }
  for (auto& [name, tensor] : own) tensor = counterpart(name)->second;
  return true;
}

}  // namespace

Subject::Subject(std::string model, const Subject* first, const BenchmarkOptions& options, Path folder)
    : name(std::move(model)), options_(options), folder_(std::move(folder)) {
  create_directory(folder_);
  try {
    prepare(first);
  } catch (const UsageError&) {
    throw;
  } catch (const Error& failure) {
    error = failure.what();
  }
}

void Subject::prepare(const Subject* first) {
  ThreadPool threads(1);
  RuntimeOptions runtime = options_.runtime;
  runtime.backend = "auto";
  const Engine engine(load_bundle(name, Contents::interface, runtime), threads, runtime);
  const Bundle& bundle = engine.bundle();
  precision = precision_of(bundle);
  if (!bundle.graph.outputs().empty()) first_output = bundle.graph.outputs()[0].name;
  is_language_model = engine.is_language_model();
  bytes_ = bundle.bytes;
  vocabulary_ = is_language_model ? engine.vocabulary() : has_usable_tokenizer(engine) ? engine.tokenizer().size() : 0;
  is_onnx_ = !bundle.onnx.file.empty();
  usual_backend_ = engine.backend_name();
  if (engine.past())
    notes_.emplace_back(
        "this file computes logits for every token of a prompt, and a checkpoint or .planish file only for the last");
  if (engine.is_encoder_decoder())
    notes_.emplace_back("a run is one pass of the encoder and the decoder, not generation");
  has_unusual_shapes_ =
      !is_language_model && (!options_.inputs.empty() || std::ranges::none_of(bundle.graph.inputs(), takes_batch));
  has_codes_ = std::ranges::any_of(bundle.graph.constants(),
                                   [](const Value* value) { return value->type.encoding.is_packed(); });
  if (is_language_model && !options_.inputs.empty())
    fail("{} is a language model, which is timed on tokens. Leave out --input.", name);

  // Ids of another vocabulary could lie outside this one's table.
  has_first_inputs = !first || (first->error.empty() && first->is_language_model == is_language_model &&
                                (first->vocabulary_ == vocabulary_ || !first->vocabulary_ || !vocabulary_));
  for (const int64_t batch : options_.batch_sizes) {
    try {
      write_inputs(engine, first, batch);
    } catch (const Error& failure) {
      batch_errors_[batch] = failure.what();
    }
  }
  if (std::ranges::any_of(options_.backends, [&](const std::string& backend) { return is_exported_for(backend); }))
    export_for_other_runtime(engine);
}

void Subject::write_inputs(const Engine& engine, const Subject* first, int64_t batch) {
  NamedTensors inputs;
  if (is_language_model) {
    const int64_t count = std::min(kCheckedTokens, engine.bundle().facts.context);
    const std::vector<TokenId> tokens = stand_in_tokens(engine, builtin_evaluation_text(), count);
    inputs["tokens"] = make_tensor<TokenId>(DType::i32, {count}, {tokens.begin(), tokens.begin() + count});
  } else {
    inputs = inputs_of_network(engine, options_, batch);
  }
  if (first && has_first_inputs && !first->batch_errors_.contains(batch))
    has_first_inputs = adopt(read_npz(first->inputs_file(batch)), inputs);
  write_npz(inputs_file(batch), inputs);
  for (std::string& text = shapes[batch]; const auto& [input, tensor] : inputs)
    if (!is_language_model) text += fmt::format("{}{}{}", text.empty() ? "" : ", ", input, shape_text(tensor.shape()));
}

// Once, and here, so that the export counts towards no case's time or memory.
void Subject::export_for_other_runtime(const Engine& engine) try {
  const Bundle& bundle = engine.bundle();
  exported_bytes_ = export_onnx(is_language_model ? graph_to_generate_with(bundle) : graph_to_export(bundle).clone(),
                                bundle, exported_file());
} catch (const Error& failure) {
  export_error_ = failure.what();
}

std::vector<std::string> Subject::backends() const {
  std::vector<std::string> all;
  for (const std::string& given : options_.backends)
    if (const std::string& backend = given == "auto" ? usual_backend_ : given; !std::ranges::count(all, backend))
      all.push_back(backend);
  return all;
}

BenchmarkJob Subject::job_for(const std::string& backend, int64_t batch) const {
  if (!error.empty()) fail("{}", error);
  if (batch_errors_.contains(batch)) fail("{}", batch_errors_.at(batch));
  BenchmarkJob job{.model = name,
                   .name = name,
                   .runtime = options_.runtime,
                   .workload = {batch, options_.prompt_tokens, options_.new_tokens, options_.depth},
                   .inputs = inputs_file(batch)};
  if (is_exported_for(backend)) {
    if (!export_error_.empty()) fail("{}", export_error_);
    job.model = exported_file();
    job.runtime = {.threads = options_.runtime.threads};
  }
  job.runtime.backend = backend;
  if (backend != "cuda") job.runtime.device_memory = 0;
  return job;
}

std::vector<std::string> Subject::notes_for(const std::string& backend, int64_t batch) const {
  std::vector<std::string> notes = notes_;
  if (has_unusual_shapes_ && shapes.contains(batch)) notes.push_back("timed on " + shapes.at(batch));
  if (is_exported_for(backend))
    notes.emplace_back("exported to ONNX first, in standard operators; the size is that file's");
  if (is_exported_for(backend) && has_codes_)
    notes.emplace_back(
        "these weights were not made for ONNX Runtime, which does better with `planish quantize -o NAME.onnx`");
  if (is_language_model && ort::provider_of(backend).value_or(ort::Provider::cpu) != ort::Provider::cpu)
    notes.emplace_back("its keys and values pass through the host's memory in every step");
  return notes;
}

}  // namespace planish
