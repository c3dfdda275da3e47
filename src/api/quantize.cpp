#include "planish/quantize.h"

#include "api/quantize_plan.h"
#include "base/json.h"
#include "base/system.h"
#include "base/units.h"
#include "compiler/compile.h"
#include "eval/scoring.h"
#include "eval/timing.h"
#include "ops/layers.h"

namespace planish {
namespace {

std::string verdict_for(double kl) {
  if (kl < 0.002) return "indistinguishable from the source";
  if (kl < 0.02) return "very close to the source";
  if (kl < 0.1) return "close to the source: small changes in wording";
  if (kl < 0.3) return "noticeably changed: give it more bits if quality matters";
  return "badly damaged: give it more bits";
}

double bits_per_weight(uint64_t bytes, const Bundle& bundle) {
  return 8 * static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(bundle.facts.parameters, 1));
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

void measure_size_and_speed(Engine& engine, QuantizeReport::Side& side) {
  constexpr int64_t kTimedPrompt = 128;
  constexpr int64_t kTimedTokens = 16;
  side.bytes = engine.bundle().bytes;
  side.bits_per_weight = bits_per_weight(side.bytes, engine.bundle());

  const int64_t context = engine.bundle().facts.context;
  const Workload workload{1, std::min(kTimedPrompt, context), std::min(kTimedTokens, context)};
  const std::unique_ptr<Decoder> decoder = engine.make_decoder(workload.pages());
  GenerationTimer timer(*decoder, workload);
  std::vector<double> steps;
  timer.time_decoding(steps);  // first, since the median of its steps is not put off by cold pages
  side.decode_tokens_per_s = 1 / percentile(steps, 0.5);
  side.prompt_tokens_per_s = timer.time_prompt();
}

void write_sample(Engine& engine, QuantizeReport& report, QuantizeReport::Side& side) {
  constexpr int64_t kSampleTokens = 16;
  const int64_t context = engine.bundle().facts.context;
  const Tokenizer& tokenizer = engine.tokenizer();
  const bool is_chat = tokenizer.has_chat_template();
  report.prompt = is_chat ? "Why is the sky blue?" : "The best way to learn a language is";
  const std::vector<TokenId> prompt =
      is_chat ? tokenizer.encode_chat({{"user", report.prompt}}) : tokenizer.encode(report.prompt);
  if (std::ssize(prompt) > context) return;
  side.sample = engine.make_generator(std::min(context, std::ssize(prompt) + kSampleTokens))
                    ->generate(prompt, is_chat, {.max_tokens = kSampleTokens, .sampling = {.temperature = 0}})
                    .text;
}

std::string measurements_of(const QuantizeReport& report) {
  const Scores& scores = *report.scores;
  return json_text(Json{{"data", Path(report.data).filename().string().substr(0, 100)},
                        {"count", scores.count},
                        {"kl", scores.kl->value},
                        {"kl_stderr", scores.kl->standard_error},
                        {"top1_agreement", scores.top1_agreement->value},
                        {"top1_agreement_stderr", scores.top1_agreement->standard_error}});
}

std::map<std::string, double> type_shares(const Graph& graph) {
  std::map<std::string, double> shares;
  double total = 0;
  for (const Value* value : graph.constants()) {
    if (value->type.rank() < 2) continue;
    shares[value->type.encoding.code_name()] += static_cast<double>(value->constant->size());
    total += static_cast<double>(value->constant->size());
  }
  for (auto& entry : shares) entry.second /= total;
  return shares;
}

}  // namespace

QuantizeEstimate estimate_quantize(const std::string& model, const QuantizeOptions& options) {
  const QuantizeSettings settings(options);
  ThreadPool threads(options.runtime.threads);
  Engine source(load_bundle(model, Contents::shapes, options.runtime.trust_remote_code), threads);
  const Bundle& bundle = source.bundle();
  const QuantizePlan plan(source, settings, options);
  return {plan.output,
          bundle.bytes,
          plan.bytes,
          bits_per_weight(plan.bytes, bundle),
          plan.memory_bytes(bundle.graph),
          plan.operations(bundle.graph, settings.recipe) / measure_float_rate({source.backend(), threads})};
}

QuantizeReport quantize(const std::string& model, const QuantizeOptions& options) {
  const QuantizeSettings settings(options);
  ThreadPool threads(options.runtime.threads);
  Engine source(load_bundle(model, Contents::everything, options.runtime.trust_remote_code), threads);
  const Stopwatch watch;
  const Compute compute{source.backend(), threads};
  QuantizePlan plan(source, settings, options);

  OutputFile file(plan.output);
  file.require_space(plan.bytes);
  const Graph& graph = source.bundle().graph;
  if (const uint64_t needed = plan.memory_bytes(graph); needed > memory_limit())
    fail("quantizing {} needs about {} of memory, and there is {}. Use a larger machine.", model, bytes_text(needed),
         bytes_text(memory_limit()));
  note(fmt::format("Quantizing {} to {} on the cpu ({}, {} threads); expect about {}", source.bundle().name,
                   bytes_text(plan.bytes), source.backend().isa().name, threads.size(),
                   duration_text(plan.operations(graph, settings.recipe) / measure_float_rate(compute))));

  plan.writer->write(plan.quantizer.run(std::move(plan.calibration), plan.spare_bytes, compute), file);
  PLANISH_CHECK(file.size() <= plan.bytes);
  trim_heap();

  // Every figure comes from the bytes that were written, through the kernels that will run them.
  Engine result(read_planish(file.pending_path(), plan.output), threads);
  QuantizeReport report{.output = plan.output,
                        .types = type_shares(result.bundle().graph),
                        .data = plan.data_name,
                        .calibration = plan.calibration_name,
                        .calibration_tokens = plan.calibration_tokens,
                        .backend = result.backend().name(),
                        .threads = threads.size()};
  if (plan.judged.empty()) {
    report.verdict = "not measured: the model has no tokenizer, so only methods that need no data were used";
  } else {
    const int64_t pages = KvCache::pages_for(std::ssize(plan.judged[0]));
    report.scores = score_windows(std::array{result.make_decoder(pages).get()}, source.make_decoder(pages).get(),
                                  plan.judged, 0, threads)[0];
    report.scores->model = report.output;
    report.verdict = verdict_for(report.scores->kl->value);
    if (plan.requantizes) report.verdict += " (the source was already quantized; its own error comes on top)";
    plan.writer->write_measurements(measurements_of(report), file);
    try {
      write_sample(source, report, report.source);
      write_sample(result, report, report.result);
    } catch (const Error& error) {  // such as a faulty chat template, which is not worth losing the file for
      warn(fmt::format("there is no sample of text: {}", error.what()));
    }
  }
  measure_size_and_speed(source, report.source);
  measure_size_and_speed(result, report.result);
  file.commit();
  report.seconds = watch.seconds();
  return report;
}

}  // namespace planish
