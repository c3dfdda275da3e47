#pragma once

#include "compiler/past.h"
#include "runtime/decoder.h"

namespace planish {

/// Generates with a model that takes its past as inputs, on any Runner. Neighbours of one length share a run, and
/// while a batch stays together its present becomes its next past with no copy.
class PastDecoder final : public Decoder {
 public:
  PastDecoder(std::shared_ptr<Runner> runner, PastInterface ports)
      : runner_(std::move(runner)), ports_(std::move(ports)) {}

  /// The past and the present are both held.
  double bytes_per_token() const;

  int64_t vocabulary() const override { return ports_.vocabulary; }
  int64_t prompt_chunk() const override { return 512; }
  void profile_into(Profile* profile) override { runner_->profile_into(profile); }
  void attend_to(Views encoded) override { encoded_.assign(encoded.begin(), encoded.end()); }
  void truncate(Sequence& sequence, int64_t length) override;
  void copy_prefix(const Sequence& from, Sequence& to, int64_t length) override;
  int64_t shared_pages(int64_t) const override { return 0; }
  const PageLedger& ledger() override { return ledger_; }

 private:
  Logits extend(std::span<const Extension> extensions, Delivery delivery) override;
  void extend_together(std::span<const Extension> batch);

  std::shared_ptr<Runner> runner_;
  PastInterface ports_;
  std::vector<TensorView> encoded_;
  std::vector<float> logits_;
  PageLedger ledger_;  // of no memory: it only measures the pasts
};

}  // namespace planish
