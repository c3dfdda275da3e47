#include "planish/benchmark.h"

#include "api/engine.h"
#include "base/progress.h"
#include "base/system.h"
#include "compiler/compile.h"
#include "compiler/paging.h"
#include "eval/timing.h"
#include "runtime/paged_decoder.h"

namespace planish {
namespace {

constexpr int64_t kMaxBatch = 1024;
// Two correct kernels differ in the last bit of a float, which now and then flips an int8 activation, and the layers
// spread that to about the size of int8's own noise: a few per cent at most. A wrong kernel gives about 1.
constexpr double kMaxOutputError = 0.2;

// The logits after `tokens`, the last of them decoded alone if `stepwise`.
std::vector<float> final_logits(Decoder& decoder, std::span<const TokenId> tokens, bool stepwise) {
  Sequence sequence;
  if (stepwise && tokens.size() > 1) decoder.feed(sequence, tokens.first(tokens.size() - 1), false);
  const std::span<const float> row = decoder.feed(sequence, tokens.subspan(sequence.length()))[0];
  decoder.truncate(sequence, 0);
  return {row.begin(), row.end()};
}

// Sequences of different lengths, decoded together and alone.
double batch_error(Engine& engine, std::span<const TokenId> tokens, int64_t batch) {
  const std::unique_ptr<Decoder> decoder = engine.make_decoder(batch + 1);
  const auto text_of = [&](int64_t index) { return tokens.subspan(index % std::ssize(tokens)); };
  std::vector<Sequence> sequences(batch);
  std::vector<Decoder::Extension> step;
  for (int64_t index = 0; index < batch; ++index) {
    const std::span<const TokenId> text = text_of(index);
    if (text.size() > 1) decoder->feed(sequences[index], text.first(text.size() - 1), false);
    step.push_back({&sequences[index], text.last(1)});
  }
  const Logits logits = decoder->step(step);
  const std::vector<float> last(logits[batch - 1].begin(), logits[batch - 1].end());
  return relative_difference(last, final_logits(*decoder, text_of(batch - 1), true));
}

// The portable kernels, or for a GPU the CPU's, are too slow for the whole prompt, so they check a short one. The whole
// one is checked by reaching its last token through both the prompt kernels and the decoding kernels.
double output_error(Engine& engine, const Workload& workload, ThreadPool& threads) {
  constexpr int64_t kShortPrompt = 8;
  const std::vector<TokenId> tokens = random_tokens(workload.longest_sequence(), engine.vocabulary());
  const std::span<const TokenId> start = std::span(tokens).first(std::min(kShortPrompt, std::ssize(tokens)));
  const std::unique_ptr<Decoder> timed = engine.make_decoder(KvCache::pages_for(std::ssize(tokens)));
  CpuBackend other(threads, engine.device_name().empty() ? cpu::available_isas().back() : cpu::chosen_isa());
  PagedDecoder plain(compile(paged_for_generation(engine.bundle().graph), other), threads, 1);
  return std::max({relative_difference(final_logits(*timed, start, true), final_logits(plain, start, false)),
                   relative_difference(final_logits(*timed, tokens, false), final_logits(*timed, tokens, true)),
                   workload.batch > 1 ? batch_error(engine, start, workload.batch) : 0});
}

BenchmarkResult time_workload(Engine& engine, const Workload& workload, const BenchmarkOptions& options) {
  const std::unique_ptr<Decoder> decoder = engine.make_decoder(workload.pages());
  Progress progress("Timing " + engine.bundle().name, options.warmup + options.iterations);
  GenerationTimer timer(*decoder, workload);
  std::vector<double> prompt_rates, decode_rates, steps;
  for (int64_t round = -options.warmup; round < options.iterations; ++round) {
    if (round == 0) prompt_rates = decode_rates = steps = {};
    prompt_rates.push_back(timer.time_prompt());
    decode_rates.push_back(timer.time_decoding(steps));
    progress.advance();
  }
  return {.backend = engine.backend_name(),
          .batch = workload.batch,
          .bytes = engine.bundle().bytes,
          .peak_rss_bytes = peak_resident_bytes(),
          .prompt_tokens_per_s = percentile(prompt_rates, 0.5),
          .decode_tokens_per_s = percentile(decode_rates, 0.5),
          .latency_p50_ms = 1e3 * percentile(steps, 0.5),
          .latency_p95_ms = 1e3 * percentile(steps, 0.95),
          .latency_p99_ms = 1e3 * percentile(steps, 0.99)};
}

void check_options(const BenchmarkOptions& options) {
  Engine::check_backend(options.runtime);
  for (const int64_t count :
       {options.prompt_tokens, options.new_tokens, options.depth, options.warmup, options.iterations})
    if (count < 0 || count > INT32_MAX)
      fail<UsageError>("{} is out of range for a number of tokens or iterations.", count);
  if (options.iterations == 0 || options.prompt_tokens + options.new_tokens == 0 || options.batch_sizes.empty())
    fail<UsageError>("there is nothing to time. Ask for some tokens and at least one iteration.");
  for (const int64_t batch : options.batch_sizes)
    if (batch < 1 || batch > kMaxBatch)
      fail<UsageError>("the batch size is {}, but must be from 1 to {}.", batch, kMaxBatch);
}

}  // namespace

Benchmark benchmark(const std::vector<std::string>& models, const BenchmarkOptions& options) {
  check_options(options);
  ThreadPool threads(options.runtime.threads);
  Benchmark report{cpu_name(), std::string(cpu::chosen_isa().name), threads.size(), memory_limit()};
  for (const std::string& name : models) {
    trim_heap();
    reset_peak_resident_bytes();
    Workload workload{1, options.prompt_tokens, options.new_tokens, options.depth};
    Engine engine(load_bundle(name, Contents::everything, options.runtime), threads, options.runtime,
                  workload.longest_sequence() * std::ranges::max(options.batch_sizes));
    report.device = engine.device_name();
    engine.require_language_model();
    engine.check_length(workload.longest_sequence(), "the sequence to time");
    const size_t first = report.results.size();
    for (const int64_t batch : options.batch_sizes) {
      workload.batch = batch;
      report.results.emplace_back(time_workload(engine, workload, options)).model = name;
    }
    workload.batch = std::ranges::max(options.batch_sizes);
    const double error = output_error(engine, workload, threads);
    if (error > kMaxOutputError)
      fail(
          "the timed kernels' logits for {} differ from other kernels' by {:.0f}%, so the timing is void. Please "
          "report this.",
          name, 100 * error);
    for (BenchmarkResult& result : std::span(report.results).subspan(first)) result.output_error = error;
  }
  return report;
}

}  // namespace planish
