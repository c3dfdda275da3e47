#include "runtime/decoder.h"

namespace planish {

Logits Decoder::step(std::span<const Extension> extensions, Delivery delivery) {
  for (const Extension& extension : extensions) check_token_ids(extension.tokens, vocabulary());
  const Logits logits = extend(extensions, delivery);
  for (const auto& [sequence, added, wanted] : extensions)
    sequence->tokens.insert(sequence->tokens.end(), added.begin(), added.end());
  return logits;
}

Logits Decoder::feed(Sequence& sequence, std::span<const TokenId> tokens, bool want_logits, Delivery delivery) {
  for (const size_t chunk = prompt_chunk(); tokens.size() > chunk; tokens = tokens.subspan(chunk))
    step({&sequence, tokens.first(chunk), 0});
  return step({&sequence, tokens, want_logits ? 1 : 0}, delivery);
}

}  // namespace planish
