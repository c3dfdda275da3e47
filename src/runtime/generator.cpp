#include "runtime/generator.h"

#include "base/progress.h"
#include "runtime/sampler.h"
#include "text/text_stream.h"

namespace planish {

Generator::Generator(std::shared_ptr<const Program> paged, ThreadPool& threads, Tokenizer tokenizer, int64_t context,
                     std::vector<int64_t> stop_tokens)
    : decoder_(std::move(paged), threads, KvCache::pages_for(context)),
      tokenizer_(std::move(tokenizer)),
      context_(context),
      stop_tokens_(std::move(stop_tokens)) {
  if (const std::optional<TokenId> end = tokenizer_.eos()) stop_tokens_.push_back(*end);
  for (TokenId id = 0; id < decoder_.vocabulary(); ++id)
    if (!tokenizer_.has_token(id)) padding_.push_back(id);
}

Logits Generator::read_prompt(Generation& generation) {
  const std::vector<TokenId>& prompt = generation.prompt_ids;
  if (prompt.empty()) fail("the prompt is empty, and the model has no token to start from. Give some text.");
  if (std::ssize(prompt) > context_)
    fail("the prompt is too long: it has {} tokens and the context holds {}. Shorten it.", prompt.size(), context_);

  const int64_t shared = std::ranges::mismatch(prompt, sequence_.tokens).in1 - prompt.begin();
  decoder_.cache().truncate(sequence_, std::min(shared, std::ssize(prompt) - 1));
  std::span<const TokenId> rest = std::span(prompt).subspan(sequence_.length());
  const size_t count = rest.size();
  const Stopwatch watch;
  Progress progress("Reading the prompt", count);
  Logits logits;
  while (!rest.empty()) {
    const auto chunk = rest.first(std::min<size_t>(rest.size(), Decoder::kPromptChunk));
    rest = rest.subspan(chunk.size());
    logits = decoder_.feed(sequence_, chunk, rest.empty());
    progress.advance(chunk.size());
  }
  generation.prompt_tokens_per_s = static_cast<double>(count) / watch.seconds();
  return logits;
}

Generation Generator::generate(std::vector<TokenId> prompt, bool is_reply, const GenerateOptions& options) {
  if (options.max_tokens < 0)
    fail<UsageError>("the number of new tokens is {}, but must be 0 or more.", options.max_tokens);
  Sampler sampler(options.sampling, padding_);
  Generation generation{.prompt_ids = std::move(prompt)};
  TextStream stream(tokenizer_, is_reply ? std::span<const TokenId>() : generation.prompt_ids, options.stop);
  const auto emit = [&](const std::string& piece) {
    generation.text += piece;
    if (options.on_text && !piece.empty()) options.on_text(piece);
  };

  Logits logits = read_prompt(generation);
  const Stopwatch watch;
  while (std::ssize(generation.ids) < options.max_tokens) {
    if (!generation.ids.empty()) {
      if (sequence_.length() == context_) {
        generation.stop_reason = StopReason::context_full;
        break;
      }
      logits = decoder_.feed(sequence_, std::span(&generation.ids.back(), 1));
    }
    const TokenId token = generation.ids.emplace_back(sampler.sample(logits[0], sequence_.tokens));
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
