#pragma once

#include <array>

#include "compiler/paging.h"
#include "ops/attention.h"
#include "runtime/decoder.h"
#include "runtime/executor.h"
#include "runtime/kv_cache.h"

namespace planish {

/// Extends any number of sequences in one run of a paged Program.
class PagedDecoder final : public Decoder {
 public:
  /// A device takes more, since each step expands its weights.
  static int64_t chunk_for(const Program& program) { return program.device ? 2048 : 256; }

  PagedDecoder(std::shared_ptr<const Program> paged, ThreadPool& threads, int64_t pages);

  KvCache& cache() { return cache_; }
  int64_t vocabulary() const override { return *executor_.program().outputs[0].type.shape[2].known(); }
  int64_t prompt_chunk() const override { return chunk_for(executor_.program()); }
  void profile_into(Profile* profile) override { executor_.profile_into(profile); }
  void attend_to(Views encoded) override;
  void truncate(Sequence& sequence, int64_t length) override { cache_.ledger().truncate(sequence, length); }
  void copy_prefix(const Sequence& from, Sequence& to, int64_t length) override {
    cache_.copy_prefix(from, to, length);
  }
  int64_t shared_pages(int64_t length) const override { return length / PagedAttention::kPageTokens; }
  const PageLedger& ledger() override { return cache_.ledger(); }

 private:
  Logits extend(std::span<const Extension> extensions, Delivery delivery) override;
  void describe(std::span<const Extension> extensions);

  Executor executor_;
  KvCache cache_;
  std::array<std::vector<int64_t>, kPagedFirstPages> indices_;
  std::array<int64_t, 2> token_shape_{1, 0};
  std::array<int64_t, 2> table_shape_{};
  std::array<int64_t, 1> rows_shape_{};
  std::vector<TensorView> inputs_;
  std::vector<Tensor> encoded_on_device_;
  Arena downloaded_;
};

}  // namespace planish
