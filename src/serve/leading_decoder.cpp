#include "serve/leading_decoder.h"

#include <deque>

namespace planish::serve {
namespace {

enum DecoderOrder : int64_t { kTruncate, kCopyPrefix, kExtend };

// The other ranks know a sequence by its address here.
int64_t name_of_sequence(const Sequence& sequence) { return reinterpret_cast<intptr_t>(&sequence); }

}  // namespace

void LeadingDecoder::truncate(Sequence& sequence, int64_t length) {
  orders_.insert(orders_.end(), {kTruncate, name_of_sequence(sequence), length});
  own_->truncate(sequence, length);
}

void LeadingDecoder::copy_prefix(const Sequence& from, Sequence& to, int64_t length) {
  orders_.insert(orders_.end(), {kCopyPrefix, name_of_sequence(to), length, name_of_sequence(from)});
  own_->copy_prefix(from, to, length);
}

Logits LeadingDecoder::extend(std::span<const Extension> extensions, Delivery delivery) {
  for (const auto& [sequence, tokens, wanted] : extensions) {
    orders_.insert(orders_.end(),
                   {kExtend, name_of_sequence(*sequence), std::ssize(tokens), wanted, sequence->planned_length});
    orders_.insert(orders_.end(), tokens.begin(), tokens.end());
  }
  ranks_.share({make_tensor(DType::i64, {std::ssize(orders_)}, orders_)});
  orders_.clear();
  return extend_with(*own_, extensions, delivery);
}

void FollowingDecoder::obey(const Tensor& orders) {
  std::deque<std::vector<TokenId>> tokens;
  std::vector<Decoder::Extension> extensions;
  const std::span<const int64_t> words = orders.values<int64_t>();
  for (auto next = words.begin(); next != words.end();) {
    const int64_t order = *next++;
    const int64_t name = *next++;
    const int64_t length = *next++;
    Sequence& sequence = sequences_[name];
    if (order == kTruncate) {
      own_->truncate(sequence, length);
      if (length == 0) sequences_.erase(name);
    } else if (order == kCopyPrefix) {
      own_->copy_prefix(sequences_.at(*next++), sequence, length);
    } else {
      extensions.push_back({&sequence, tokens.emplace_back(next + 2, next + 2 + length), next[0]});
      sequence.planned_length = next[1];
      next += 2 + length;
    }
  }
  own_->step(extensions, Decoder::Delivery::anywhere);
}

}  // namespace planish::serve
