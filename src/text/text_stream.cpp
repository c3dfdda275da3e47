#include "text/text_stream.h"

#include "text/stop_strings.h"
#include "text/tokenizer_parts.h"

namespace planish {

struct TextStream::State {
  std::shared_ptr<const Tokenizer::Parts> parts;
  TextDecoder decoder;
  StopStrings stops;

  std::string decode(TokenId id) {
    const std::optional<std::string_view> token = parts->token(id, true);
    return token ? decoder.push(*token) : "";
  }
};

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context,
                       std::vector<std::string> stop_strings)
    : state_(std::make_unique<State>(
          State{tokenizer.parts_, tokenizer.parts_->decoder, StopStrings(std::move(stop_strings))})) {
  for (const TokenId id : context) state_->decode(id);
  if (!context.empty()) state_->decoder.release(Hold::incomplete);
}

TextStream::TextStream(TextStream&&) noexcept = default;
TextStream& TextStream::operator=(TextStream&&) noexcept = default;
TextStream::~TextStream() = default;

std::string TextStream::push(TokenId id) { return state_->stops.push(state_->decode(id)); }

std::string TextStream::finish() {
  const std::string text = state_->stops.push(state_->decoder.release(Hold::nothing));
  return text + state_->stops.finish();
}

bool TextStream::stopped() const { return state_->stops.stopped(); }

}  // namespace planish
