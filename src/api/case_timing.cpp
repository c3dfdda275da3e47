#include "api/case_timing.h"

#include "api/kernel_check.h"
#include "api/predict.h"
#include "base/progress.h"
#include "base/system.h"
#include "formats/npy.h"
#include "ops/indexing.h"
#include "runtime/inputs.h"

namespace planish {
namespace {

// The logits of the last of a batch: for the end of a prompt, and then for steps of decoding.
Tensor logits_along(Engine& engine, std::span<const TokenId> tokens, int64_t batch) {
  const int64_t length = std::ssize(tokens);
  const int64_t steps = length / 8;
  const int64_t rows = length / 2;
  const std::unique_ptr<Decoder> decoder = engine.make_decoder(batch * pages_for(length));
  Tensor all(DType::f32, {1, rows, engine.vocabulary()});
  float* next = all.values<float>().data();
  std::vector<Sequence> sequences(batch);
  std::vector<Decoder::Extension> extensions;
  for (Sequence& sequence : sequences) {
    const bool is_last = &sequence == &sequences.back();
    const Logits logits = decoder->step({&sequence, tokens.first(length - steps), is_last ? rows - steps : 0});
    next = std::copy_n(logits.data, logits.rows * logits.vocabulary, next);
    extensions.push_back({&sequence});
  }
  for (const TokenId& token : tokens.last(steps)) {
    for (Decoder::Extension& extension : extensions) extension.tokens = {&token, 1};
    next = std::ranges::copy(decoder->step(extensions)[batch - 1], next).out;
  }
  require_finite(all.values<float>());
  return all;
}

// Calls `iterate(counts)` to warm up, and then for as often and as long as the job says.
void repeat(const BenchmarkJob& job, const std::function<void(bool counts)>& iterate) {
  constexpr int64_t kMostUnasked = 100'000;
  for (int64_t count = 0; count < job.warmup; ++count) iterate(false);
  const Stopwatch watch;
  for (int64_t count = 0; count < job.iterations || (watch.seconds() < job.least_seconds && count < kMostUnasked);
       ++count) {
    iterate(true);
    check_interrupt();
  }
}

void time_language_model(Engine& engine, const BenchmarkJob& job, BenchmarkReply& reply) {
  {
    const std::unique_ptr<Decoder> decoder = engine.make_decoder(job.workload.pages());
    GenerationTimer timer(*decoder, job.workload);
    repeat(job, [&](bool counts) {
      BenchmarkReply untimed;
      BenchmarkReply& into = counts ? reply : untimed;
      into.prompt_rates.push_back(timer.time_prompt());
      into.decode_rates.push_back(timer.time_decoding(into.seconds));
    });
  }
  reply.peak_rss_bytes = peak_resident_bytes();
  if (job.outputs.empty()) return;
  if (!engine.past() && !engine.is_on_other_runtime()) reply.output_error = checked_output_error(engine, job.workload);
  const Tensor tokens = read_npz(job.inputs).begin()->second;
  write_npz(job.outputs, {{"logits", logits_along(engine, tokens.values<TokenId>(), job.workload.batch)}});
}

// As many of a batch's first rows as are worth comparing.
Tensor first_rows(TensorView output, int64_t batch) {
  constexpr int64_t kMostElements = 4 << 20;
  Index shape(output.shape.begin(), output.shape.end());
  if (!shape.empty() && shape[0] == batch && output.size() > kMostElements)
    shape[0] = std::max<int64_t>(batch * kMostElements / output.size(), 1);
  output.shape = shape;
  return output.copy();
}

void time_network(Engine& engine, const BenchmarkJob& job, const std::vector<Tensor>& inputs, BenchmarkReply& reply) {
  const Graph& graph = engine.bundle().graph;
  const std::vector<TensorView> views = views_of(inputs);
  Views results;
  try {
    repeat(job, [&](bool counts) {
      const Stopwatch watch;
      results = engine.runner().run(views);
      if (counts) reply.seconds.push_back(watch.seconds());
    });
  } catch (const Error& error) {
    fail("{} Inputs are made up, unless --input gives them.", error.what());
  }
  reply.peak_rss_bytes = peak_resident_bytes();
  if (job.outputs.empty()) return;
  NamedTensors outputs;
  for (size_t index = 0; const Output& output : graph.outputs())
    outputs[output.name] = first_rows(results[index++], job.workload.batch);
  write_npz(job.outputs, outputs);
}

// So that a TensorRT engine is tuned for the case.
std::map<std::string, AxisRange> sizes_of(const Engine& engine, const Workload& workload,
                                          const std::vector<Tensor>& inputs) {
  const Values& ports = engine.bundle().graph.inputs();
  std::map<std::string, AxisRange> ranges;
  if (const std::optional<PastInterface>& past = engine.past()) {
    const int64_t longest = std::max(workload.longest_sequence(), kCheckedTokens);
    if (const Dim& batch = ports[past->tokens]->shape()[0]; !batch.known())
      ranges[batch.text()] = {1, workload.batch, workload.batch};
    ranges[ports[past->layers[0].past]->shape()[2].text()] = {0, workload.depth + workload.new_tokens / 2, longest};
  }
  for (size_t index = 0; index < inputs.size(); ++index)
    for (size_t axis = 0; axis < std::min(inputs[index].shape().size(), ports[index]->shape().size()); ++axis)
      if (const int64_t length = inputs[index].shape()[axis]; !ports[index]->shape()[axis].known())
        ranges[ports[index]->shape()[axis].text()] = {length, length, length};
  return ranges;
}

}  // namespace

BenchmarkReply time_case(const BenchmarkJob& job) {
  trim_heap();
  reset_peak_resident_bytes();
  Engine::check_backend(job.runtime);
  const NamedTensors given = read_npz(job.inputs);
  const Stopwatch watch;
  ThreadPool threads(job.runtime.threads);
  Bundle bundle = load_to_run(job.model, job.runtime);
  bundle.name = job.name;
  Engine engine(std::move(bundle), threads, job.runtime, job.workload.longest_sequence() * job.workload.batch);
  const std::vector<Tensor> inputs =
      engine.is_language_model() ? std::vector<Tensor>() : ordered_inputs(engine.bundle().graph, given);
  engine.tune_other_runtime(sizes_of(engine, job.workload, inputs));
  if (engine.is_language_model()) {
    engine.check_length(job.workload.longest_sequence(), "the sequence to time");
    engine.prepare_generation();
  } else {
    engine.runner();
  }
  BenchmarkReply reply{
      .device = ort::provider_of(job.runtime.backend) > ort::Provider::cpu ? first_nvidia_gpu() : engine.device_name(),
      .runtime_version = engine.is_on_other_runtime() ? ort::runtime_version() : "",
      .load_seconds = watch.seconds()};
  if (engine.is_language_model())
    time_language_model(engine, job, reply);
  else
    time_network(engine, job, inputs, reply);
  return reply;
}

}  // namespace planish
