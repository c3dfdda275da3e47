#pragma once

#include "base/error.h"
#include "runtime/page_ledger.h"
#include "runtime/runner.h"
#include "runtime/sampler.h"

namespace planish {

/// Extends sequences of tokens, and keeps their keys and values.
class Decoder {
 public:
  /// Where logits are to be. Sampler reads them from anywhere.
  enum class Delivery : uint8_t { to_host, anywhere };

  struct Extension {
    Sequence* sequence;
    std::span<const TokenId> tokens;
    /// How many of the last tokens need logits.
    int64_t wanted = 1;
  };

  virtual ~Decoder() = default;
  virtual int64_t vocabulary() const = 0;
  /// Long prompts go in steps of this many tokens, which bounds the memory for activations.
  virtual int64_t prompt_chunk() const = 0;
  virtual void profile_into(Profile* profile) = 0;
  /// Gives the decoder of an encoder-decoder the encoder's results, which must outlast its steps.
  virtual void attend_to(Views encoded) = 0;
  /// Forgets the tokens from `length` on.
  virtual void truncate(Sequence& sequence, int64_t length) = 0;
  /// Starts the empty `to` with the first `length` tokens of `from`, at no arithmetic. They may then share pages, so
  /// one that is cut into those must not be extended again.
  virtual void copy_prefix(const Sequence& from, Sequence& to, int64_t length) = 0;
  /// How many of the pages of such a prefix would be shared.
  virtual int64_t shared_pages(int64_t length) const = 0;
  virtual const PageLedger& ledger() = 0;

  /// If this throws, the sequences keep the tokens that they had.
  Logits step(std::span<const Extension> extensions, Delivery delivery = Delivery::to_host);
  Logits step(const Extension& extension, Delivery delivery = Delivery::to_host) {
    return step(std::span(&extension, 1), delivery);
  }
  /// Any number of tokens, with logits for the last if they are wanted.
  Logits feed(Sequence& sequence, std::span<const TokenId> tokens, bool want_logits = true,
              Delivery delivery = Delivery::to_host);

 protected:
  /// For a Decoder that wraps another.
  static Logits extend_with(Decoder& other, std::span<const Extension> extensions, Delivery delivery) {
    return other.extend(extensions, delivery);
  }

 private:
  /// Leaves the sequences' tokens as they are.
  virtual Logits extend(std::span<const Extension> extensions, Delivery delivery) = 0;
};

/// Throws if the model has no embedding for one of the tokens.
template <class Id>
void check_token_ids(std::span<const Id> tokens, int64_t vocabulary) {
  for (const Id token : tokens)
    if (token < 0 || token >= vocabulary)
      fail("the token id {} is outside the model's vocabulary of {}. Check that the tokenizer belongs to this model.",
           token, vocabulary);
}

}  // namespace planish
