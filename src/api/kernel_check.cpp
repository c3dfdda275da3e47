#include "api/kernel_check.h"

#include "compiler/compile.h"
#include "runtime/paged_decoder.h"

namespace planish {
namespace {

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
  const std::unique_ptr<Decoder> timed = engine.make_decoder(pages_for(std::ssize(tokens)));
  CpuBackend other(threads, engine.device_name().empty() ? cpu::available_isas().back() : cpu::chosen_isa());
  PagedDecoder plain(compile(paged_for_generation(engine.bundle().graph), other), threads, 1);
  return std::max({relative_difference(final_logits(*timed, start, true), final_logits(plain, start, false)),
                   relative_difference(final_logits(*timed, tokens, false), final_logits(*timed, tokens, true)),
                   workload.batch > 1 ? batch_error(engine, start, workload.batch) : 0});
}

}  // namespace

double checked_output_error(Engine& engine, const Workload& workload) {
  const double error = output_error(engine, workload, engine.threads());
  if (error > kMaxOutputError)
    fail(
        "the timed kernels' logits for {} differ from other kernels' by {:.0f}%, so the timing is void. Please report "
        "this.",
        engine.bundle().name, 100 * error);
  return error;
}

}  // namespace planish
