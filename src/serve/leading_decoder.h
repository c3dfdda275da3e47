#pragma once

#include "comm/group.h"
#include "runtime/decoder.h"

namespace planish::serve {

/// Rank 0's share of a split model. Before each step it tells the other ranks all that was asked of it since the last.
class LeadingDecoder final : public Decoder {
 public:
  LeadingDecoder(std::unique_ptr<Decoder> own, comm::Group& ranks) : own_(std::move(own)), ranks_(ranks) {}

  int64_t vocabulary() const override { return own_->vocabulary(); }
  int64_t prompt_chunk() const override { return own_->prompt_chunk(); }
  void profile_into(Profile* profile) override { own_->profile_into(profile); }
  void attend_to(Views encoded) override { PLANISH_CHECK(encoded.empty()); }
  void truncate(Sequence& sequence, int64_t length) override;
  void copy_prefix(const Sequence& from, Sequence& to, int64_t length) override;
  int64_t shared_pages(int64_t length) const override { return own_->shared_pages(length); }
  const PageLedger& ledger() override { return own_->ledger(); }

 private:
  Logits extend(std::span<const Extension> extensions, Delivery delivery) override;

  std::unique_ptr<Decoder> own_;
  comm::Group& ranks_;
  std::vector<int64_t> orders_;
};

/// What another rank makes of one message from a LeadingDecoder.
class FollowingDecoder {
 public:
  explicit FollowingDecoder(std::unique_ptr<Decoder> own) : own_(std::move(own)) {}

  void obey(const Tensor& orders);

 private:
  std::unique_ptr<Decoder> own_;
  std::map<int64_t, Sequence> sequences_;
};

}  // namespace planish::serve
