#include "api/quantize_report.h"

#include "api/sample_judge.h"
#include "base/json.h"
#include "eval/timing.h"

namespace planish {
namespace {

std::string verdict_for(double kl, const std::string& remedy) {
  if (kl < 0.002) return "indistinguishable from the source";
  if (kl < 0.02) return "very close to the source";
  if (kl < 0.1) return "close to the source: small changes in wording";
  if (kl < 0.3) return "noticeably changed: " + remedy + " if quality matters";
  return "badly damaged: " + remedy;
}

// The worse of what the choices and the numbers say.
std::string verdict_for(const Scores& scores, const std::string& remedy) {
  const double agreement = scores.top1_agreement ? scores.top1_agreement->value : 1;
  const double error = scores.relative_error ? scores.relative_error->value : 0;
  if (agreement >= 0.99 && error < 0.02) return "very close to the source";
  if (agreement >= 0.95 && error < 0.1) return "close to the source";
  if (agreement >= 0.85 && error < 0.3) return "noticeably changed: " + remedy;
  return "badly damaged: " + remedy;
}

void time_generation(Engine& engine, QuantizeReport::Side& side) {
  constexpr int64_t kTimedPrompt = 128;
  constexpr int64_t kTimedTokens = 16;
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

void score_language_model(Engine& result, Engine& source, const JudgedData& data, QuantizeReport& report) {
  report.verdict = "not measured: the model has no tokenizer, so only methods that need no data were used";
  if (data.windows.empty()) return;
  const int64_t pages = pages_for(std::ssize(data.windows[0]));
  result.prepare_generation();  // first, since a GPU may not hold both
  report.scores = score_windows(std::array{result.make_decoder(pages).get()}, source.make_decoder(pages).get(),
                                data.windows, 0, source.threads())[0];
  report.verdict = verdict_for(report.scores->kl->value, data.remedy.empty() ? "give it more bits" : data.remedy);
  if (!data.scores_source) return;
  report.result.accuracy = report.scores->accuracy;
  report.source.accuracy =
      score_windows(std::array{source.make_decoder(pages).get()}, nullptr, data.windows, 0, source.threads())[0]
          .accuracy;
}

void try_language_models(Engine& result, Engine& source, QuantizeReport& report) {
  if (report.scores) {
    try {
      write_sample(source, report, report.source);
      write_sample(result, report, report.result);
    } catch (const Error& error) {  // such as a faulty chat template, which is not worth losing the file for
      warn(fmt::format("there is no sample of text: {}", error.what()));
    }
  }
  // Each has a GPU to itself.
  for (const auto& [engine, side] : {std::pair{&source, &report.source}, {&result, &report.result}}) {
    source.vacate_device();
    result.vacate_device();
    time_generation(*engine, *side);
  }
}

// Zeros, if the inputs have one shape but for the batch.
std::optional<Sample> blank_sample(const Graph& model) {
  Sample sample;
  for (const Value* input : model.inputs()) {
    Shape shape = input->shape();
    if (shape.size() < 2 || !is_float(input->type.dtype)) return std::nullopt;
    shape[0] = shape[0].known().value_or(1);
    if (!fixed_shape(shape)) return std::nullopt;
    sample.emplace_back(input->type.dtype, *fixed_shape(shape));
  }
  return sample;
}

void time_runs(Engine& result, Engine& source, const Sample& sample, QuantizeReport& report) {
  constexpr size_t kMostRounds = 101;
  constexpr double kSeconds = 1;
  std::array<std::vector<double>, 2> times;
  for (const Stopwatch all; times[0].size() < 2 || (times[0].size() < kMostRounds && all.seconds() < kSeconds);) {
    times[0].push_back(source.time_run(sample));
    times[1].push_back(result.time_run(sample));
  }
  for (std::vector<double>& list : times) list.erase(list.begin());  // which packs the weights
  report.source.latency_ms = 1e3 * percentile(times[0], 0.5);
  report.result.latency_ms = 1e3 * percentile(times[1], 0.5);
}

void score_network(Engine& result, Engine& source, const JudgedData& data, QuantizeReport& report) {
  report.verdict = "not measured: give samples with --data to see what it cost";
  if (data.samples.empty()) return;
  SampleJudge judge(std::array{&result}, &source, data.named_classes);
  for (Progress progress("Measuring accuracy", data.samples.size()); const Example& example : data.samples) {
    judge.add(example);
    progress.advance();
  }
  if (!judge.label_fault().empty()) warn("labels are left out: " + judge.label_fault());
  report.scores = judge.scores()[0];
  report.result.accuracy = report.scores->accuracy;
  report.source.accuracy = judge.scores()[1].accuracy;
  report.result.spearman = report.scores->spearman;
  report.source.spearman = judge.scores()[1].spearman;
  report.verdict =
      verdict_for(*report.scores, data.remedy.empty() ? "give it more bits, or float activations" : data.remedy);
}

void time_networks(Engine& result, Engine& source, const JudgedData& data, QuantizeReport& report) {
  const Graph& model = source.bundle().graph;
  const std::optional<Sample> sample =
      data.samples.empty() ? blank_sample(model) : joined(std::span(data.samples).first(1), model);
  try {
    if (sample) time_runs(result, source, *sample, report);
  } catch (const Error& error) {  // zeros need not suit a model
    warn(fmt::format("the model was not timed: {}", error.what()));
  }
  constexpr double kNoise = 1.1;
  if (report.result.latency_ms > kNoise * report.source.latency_ms)
    report.verdict += "; it runs slower than the source";
}

std::map<std::string, double> shares_of_counts(const std::map<std::string, int64_t>& counts) {
  std::map<std::string, double> shares;
  double total = 0;
  for (const auto& [type, count] : counts) total += shares[type] = static_cast<double>(count);
  for (auto& entry : shares) entry.second /= total;
  return shares;
}

}  // namespace

double bits_per_weight(uint64_t bytes, const Bundle& bundle) {
  return 8 * static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(bundle.facts.parameters, 1));
}

std::vector<QuantizeReport::Layer> layers_of(const Graph& graph, const std::map<std::string, double>& errors,
                                             const QuantizedFile& file) {
  std::vector<QuantizeReport::Layer> layers;
  for (const Value* value : graph.constants()) {
    const EncodedTensor& weight = *value->constant;
    if (value->type.rank() < 2 || !is_float(value->type.dtype) || value->name.empty() || weight.size() == 0) continue;
    layers.push_back({value->name, file.type_name(*value), weight.size(),
                      8 * static_cast<double>(weight.bytes()) / static_cast<double>(weight.size())});
    if (errors.contains(value->name)) layers.back().error = errors.at(value->name);
  }
  return layers;
}

std::map<std::string, double> type_shares(std::span<const QuantizeReport::Layer> layers) {
  std::map<std::string, int64_t> counts;
  for (const QuantizeReport::Layer& layer : layers) counts[layer.type] += layer.weights;
  return shares_of_counts(counts);
}

QuantizeReport score_against_source(Engine& result, Engine& source, const JudgedData& data) {
  const auto side_of = [&](const Engine& engine) {
    return QuantizeReport::Side{.bytes = engine.bundle().bytes,
                                .bits_per_weight = bits_per_weight(engine.bundle().bytes, engine.bundle()),
                                .precision = precision_of(engine.bundle())};
  };
  QuantizeReport report{.output = result.bundle().name,
                        .source = side_of(source),
                        .result = side_of(result),
                        .types = shares_of_counts(weight_types_of(result.bundle())),
                        .data = data.name,
                        .backend = result.backend_name(),
                        .threads = source.threads().size()};
  (source.is_language_model() ? score_language_model : score_network)(result, source, data, report);
  if (report.scores) report.scores->model = report.output;
  return report;
}

QuantizeReport compare_with_source(Engine& result, Engine& source, const JudgedData& data) {
  QuantizeReport report = score_against_source(result, source, data);
  if (source.is_language_model())
    try_language_models(result, source, report);
  else
    time_networks(result, source, data, report);
  return report;
}

std::string measurements_of(const QuantizeReport& report) {
  const Scores& scores = *report.scores;
  Json json{{"data", short_data_name(report.data)}, {"count", scores.count}};
  for (const auto& [name, estimate] : {std::pair{std::string("kl"), scores.kl},
                                       {"top1_agreement", scores.top1_agreement},
                                       {"relative_error", scores.relative_error}}) {
    if (!estimate) continue;
    json[name] = estimate->value;
    json[name + "_stderr"] = estimate->standard_error;
  }
  return json_text(json);
}

}  // namespace planish
