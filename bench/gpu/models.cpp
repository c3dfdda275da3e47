// Models of Llama-3-8B's shape with random 4-bit weights, laid out as `quantize` would write them.

#include <cmath>

#include "compiler/compile.h"
#include "eval/timing.h"
#include "gpu_bench.h"
#include "ops/attention.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "runtime/paged_decoder.h"
#include "runtime/profile.h"

namespace planish::bench {
namespace {

// A last bit now and then flips an int8 activation, and the layers spread that to about the size of int8's own noise.
// A wrong kernel gives about 1.
constexpr double kMostInt8Error = 0.2;
// Each of some ten launches in a row rounds to f16.
constexpr double kMostFloatError = 10 * 0x1p-11;

Graph llama_shaped(Machine& machine, int layers, bool rounds_activations) {
  const int64_t shrink = machine.is_small ? 8 : 1;
  const int64_t width = 4096 / shrink;
  const int64_t vocabulary = 128256 / (shrink * shrink);
  constexpr int64_t kHeadSize = 128;
  uint64_t seed = 0;
  Graph graph;
  const Term tokens{&graph, graph.add_input("input_ids", {DType::i64, {Dim::symbol("batch"), Dim::symbol("length")}})};
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return tokens.with(graph.add_constant("", random_int4(rows, columns, ++seed, machine.threads)));
  };
  const auto vector = [&](int64_t length) { return tokens.constant(random_normal({length}, 1, ++seed)); };
  const auto prepared = [&](Term x) {
    const Term rotated = (x * vector(x.width())).apply(Rotate{256});
    return rounds_activations ? rotated.apply(Encode{Encoding::int8_activations()}) : rotated;
  };
  const auto normed = [&](Term x) { return prepared(x.apply(RmsNorm{}, vector(width))); };
  const auto linear = [&](Term x, int64_t outputs) { return x.apply(Linear{}, matrix(outputs, x.width())); };

  const Tensor frequencies(DType::f32, {kHeadSize / 2});
  for (float index = 0; float& frequency : frequencies.values<float>())
    frequency = std::pow(5e5F, -2 * index++ / kHeadSize);
  const Term rope = tokens.apply(Positions{}).apply(RopeTable{}, tokens.constant(frequencies));
  const Attention attention{{width / kHeadSize, width / kHeadSize / 4, 1 / std::sqrt(float{kHeadSize}), 0, DType::f16}};
  Term x = matrix(vocabulary, width).take(0, tokens);
  for (int layer = 0; layer < layers; ++layer) {
    const Term read = normed(x);
    const Term q = linear(read, width).apply(Rope{}, rope);
    const Term k = linear(read, width / 4).apply(Rope{}, rope);
    const Term v = linear(read, width / 4);
    x = x + linear(prepared(q.apply(attention, k, v)), width);
    const Term fed = normed(x);
    const Term gate = linear(fed, 14336 / shrink).apply(Activation{"silu"});
    x = x + linear(prepared(gate * linear(fed, 14336 / shrink)), width);
  }
  graph.add_output("logits", linear(normed(x), vocabulary).value);
  return graph;
}

PagedDecoder make_decoder(Machine& machine, const Graph& model, Backend& backend, int64_t tokens) {
  return {compile(paged_for_generation(model), backend, kPagedResidence), machine.threads, pages_for(tokens)};
}

/// The largest over a prompt and then some steps of decoding.
double difference_between(Decoder& card, Decoder& cpu, int64_t prompt, int64_t steps) {
  const std::vector<TokenId> tokens = random_tokens(prompt + steps, card.vocabulary());
  Sequence ours, theirs;
  double largest = 0;
  while (ours.length() < prompt + steps) {
    const auto added = std::span(tokens).subspan(ours.length(), ours.length() ? 1 : prompt);
    largest = std::max(largest, relative_difference(card.feed(ours, added)[0], cpu.feed(theirs, added)[0]));
  }
  card.truncate(ours, 0);
  return largest;
}

/// Tokens a second as `planish run` makes them: each is drawn on the card, with the default rules, and fed back.
double generation_rate(Decoder& decoder, int64_t depth, int64_t count) {
  Sampler sampler({.seed = 1});
  Sequence sequence;
  constexpr auto kAnywhere = Decoder::Delivery::anywhere;
  TokenId token =
      sampler.sample(decoder.feed(sequence, random_tokens(depth, decoder.vocabulary()), true, kAnywhere), 0, {});
  const Stopwatch watch;
  while (sequence.length() < depth + count)
    token = sampler.sample(decoder.feed(sequence, {&token, 1}, true, kAnywhere), 0, {});
  const double seconds = watch.seconds();
  decoder.truncate(sequence, 0);
  return static_cast<double>(count) / seconds;
}

OrderedJson profile_of(Decoder& decoder, const std::function<void()>& work) {
  Profile profile({});
  decoder.profile_into(&profile);
  work();
  decoder.profile_into(nullptr);
  OrderedJson seconds;
  for (const OperatorTime& time : profile.operators()) seconds[time.name] = time.seconds;
  return seconds;
}

}  // namespace

OrderedJson compare_models(Machine& machine) {
  const int64_t prompt = machine.is_small ? 70 : 300;
  OrderedJson result{{"passed", true}};
  for (const bool rounds_activations : {false, true}) {
    const Graph model = llama_shaped(machine, 2, rounds_activations);
    PagedDecoder card = make_decoder(machine, model, machine.cuda, 2 * prompt);
    PagedDecoder cpu = make_decoder(machine, model, machine.cpu, 2 * prompt);
    const double error = difference_between(card, cpu, prompt, prompt / 10);
    result[rounds_activations ? "int8_activations_error" : "float_activations_error"] = error;
    if (error > (rounds_activations ? kMostInt8Error : kMostFloatError)) result["passed"] = false;
  }
  return result;
}

OrderedJson time_model(Machine& machine) {
  constexpr double kDecodingTarget = 250;
  const Workload workload{.prompt_tokens = machine.is_small ? 80 : 2048, .new_tokens = machine.is_small ? 3 : 256};
  const Graph model = llama_shaped(machine, machine.is_small ? 1 : 32, true);
  PagedDecoder card = make_decoder(machine, model, machine.cuda, workload.prompt_tokens + workload.new_tokens);
  GenerationTimer timer(card, workload);
  std::vector<double> prompt_rates, decode_rates, deep_rates, steps;
  for (int round = machine.is_small ? 0 : -2; round < (machine.is_small ? 1 : kRounds); ++round) {
    if (round == 0) prompt_rates = decode_rates = deep_rates = {};
    prompt_rates.push_back(timer.time_prompt());
    decode_rates.push_back(generation_rate(card, 1, workload.new_tokens));
    deep_rates.push_back(generation_rate(card, workload.prompt_tokens, workload.new_tokens));
  }
  PagedDecoder cpu = make_decoder(machine, model, machine.cpu, workload.longest_sequence());
  const double error = difference_between(card, cpu, 80, 4);
  return {{"passed", error < kMostInt8Error},
          {"meets_target", percentile(decode_rates, 0.5) >= kDecodingTarget},
          {"prompt_tokens", workload.prompt_tokens},
          {"prompt_tokens_per_s", percentile(prompt_rates, 0.5)},
          {"decode_tokens_per_s", percentile(decode_rates, 0.5)},
          {"decode_tokens_per_s_after_prompt", percentile(deep_rates, 0.5)},
          {"decode_target", kDecodingTarget},
          {"output_error", error},
          {"prompt_profile_seconds", profile_of(card, [&] { timer.time_prompt(); })},
          {"decode_profile_seconds", profile_of(card, [&] { timer.time_decoding(steps); })}};
}

}  // namespace planish::bench
