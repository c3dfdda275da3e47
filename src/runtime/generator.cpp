#include "runtime/generator.h"

#include "base/progress.h"
#include "runtime/sampler.h"
#include "text/text_stream.h"

namespace planish {

Generator::Generator(std::unique_ptr<Decoder> decoder, Tokenizer tokenizer, int64_t context,
                     std::vector<int64_t> stop_tokens, int64_t boundary, double row_cost)
    : decoder_(std::move(decoder)),
      tokenizer_(std::move(tokenizer)),
      context_(context),
      boundary_(boundary),
      row_cost_(row_cost),
      stop_tokens_(std::move(stop_tokens)),
      padding_(padding_tokens(tokenizer_, decoder_->vocabulary())) {
  if (const std::optional<TokenId> end = tokenizer_.eos()) stop_tokens_.push_back(*end);
}

void Generator::attend_to(Views encoded, std::span<const TokenId> source) {
  source_.assign(source.begin(), source.end());
  decoder_->truncate(sequence_, 0);
  decoder_->attend_to(encoded);
}

int64_t Generator::room_for_proposals() const {
  // A step that crossed the boundary would give its first tokens the logits of a longer text.
  const int64_t end = sequence_.length() <= boundary_ ? std::min(boundary_, context_) : context_;
  return std::max<int64_t>(end - sequence_.length() - 1, 0);
}

Logits Generator::read_next(std::span<const TokenId> tokens, Decoder::Delivery delivery) {
  if (sequence_.length() != boundary_) return decoder_->step({&sequence_, tokens, std::ssize(tokens)}, delivery);
  PLANISH_CHECK(tokens.size() == 1);
  std::vector<TokenId> all = sequence_.tokens;
  all.push_back(tokens[0]);
  decoder_->truncate(sequence_, 0);
  sequence_.planned_length = std::ssize(all);
  return decoder_->feed(sequence_, all, true, delivery);
}

Logits Generator::read_prompt(Generation& generation, Decoder::Delivery delivery) {
  const std::vector<TokenId>& prompt = generation.prompt_ids;
  if (prompt.empty()) fail("the prompt is empty, and the model has no token to start from. Give some text.");
  if (std::ssize(prompt) > context_)
    fail("the prompt is too long: it has {} tokens and the context holds {}. Shorten it.", prompt.size(), context_);

  const bool same_side =
      (std::exchange(sequence_.planned_length, prompt.size()) > boundary_) == (std::ssize(prompt) > boundary_);
  const int64_t shared = same_side ? std::ranges::mismatch(prompt, sequence_.tokens).in1 - prompt.begin() : 0;
  decoder_->truncate(sequence_, std::min(shared, std::ssize(prompt) - 1));
  std::span<const TokenId> rest = std::span(prompt).subspan(sequence_.length());
  const size_t count = rest.size();
  const Stopwatch watch;
  Progress progress("Reading the prompt", count);
  Logits logits;
  while (!rest.empty()) {
    const auto chunk = rest.first(std::min<size_t>(rest.size(), decoder_->prompt_chunk()));
    rest = rest.subspan(chunk.size());
    logits = decoder_->feed(sequence_, chunk, rest.empty(), delivery);
    progress.advance(chunk.size());
  }
  generation.prompt_tokens_per_s = static_cast<double>(count) / watch.seconds();
  return logits;
}

Generation Generator::generate(std::vector<TokenId> prompt, bool is_reply, const GenerateOptions& options,
                               const Constraint& constrain) {
  if (options.max_tokens < 0)
    fail<UsageError>("the number of new tokens is {}, but must be 0 or more.", options.max_tokens);
  Sampler sampler(options.sampling, constrain ? std::vector<TokenId>() : padding_);
  Generation generation{.prompt_ids = std::move(prompt)};
  TextStream stream(tokenizer_, is_reply ? std::span<const TokenId>() : generation.prompt_ids, options.stop);
  const auto emit = [&](const std::string& piece) {
    generation.text += piece;
    if (options.on_text && !piece.empty()) options.on_text(piece);
  };

  const auto delivery = constrain ? Decoder::Delivery::to_host : Decoder::Delivery::anywhere;
  Logits logits = read_prompt(generation, delivery);
  int64_t row = 0;  // of the logits for the next token
  std::vector<float> allowed;
  const Stopwatch watch;
  std::optional<Speculation> speculation;
  if (options.speculate)
    speculation.emplace(row_cost_, source_, generation.prompt_ids, draft_, options.sampling.repetition_penalty);
  while (std::ssize(generation.ids) < options.max_tokens) {
    // The sequence holds the text but for its last token, and then perhaps proposals, each with its row of logits.
    const int64_t length = std::ssize(generation.prompt_ids) + std::ssize(generation.ids);
    if (row + 1 < logits.rows && sequence_.tokens[length - 1] == generation.ids.back()) {
      ++row;
      ++generation.accepted_tokens;
    } else if (!generation.ids.empty()) {
      if (length > context_) {
        generation.stop_reason = StopReason::context_full;
        break;
      }
      decoder_->truncate(sequence_, length - 1);
      const int64_t most = std::min(room_for_proposals(), options.max_tokens - std::ssize(generation.ids) - 1);
      std::vector<TokenId> tokens = speculation ? speculation->propose(most) : std::vector<TokenId>();
      generation.proposed_tokens += std::ssize(tokens);
      tokens.insert(tokens.begin(), generation.ids.back());
      logits = read_next(tokens, delivery);
      row = 0;
    }
    const std::span<const TokenId> history = std::span(sequence_.tokens).first(length);
    if (constrain) {
      require_finite(logits[row]);
      allowed.assign(logits[row].begin(), logits[row].end());
      constrain(generation.ids, allowed);
    }
    const TokenId token = constrain ? sampler.sample(allowed, history) : sampler.sample(logits, row, history);
    generation.ids.push_back(token);
    if (speculation) speculation->follow(token);
    if (!options.ignore_end_of_text && std::ranges::count(stop_tokens_, token)) {
      generation.stop_reason = StopReason::end_of_text;
      break;
    }
    emit(stream.push(token));
    if (stream.stopped()) break;
  }
  if (generation.ids.size() > 1)
    generation.decode_tokens_per_s = static_cast<double>(generation.ids.size() - 1) / watch.seconds();
  emit(stream.finish());
  if (stream.stopped()) generation.stop_reason = StopReason::stop_string;
  return generation;
}

}  // namespace planish
