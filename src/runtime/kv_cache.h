#pragma once

#include <vector>

#include "runtime/executor.h"
#include "runtime/page_ledger.h"

namespace planish {

/// The pages of a paged Program's attention nodes. On the host a page takes memory only once it has been written. On a
/// device the layers move to larger blocks as they fill.
class KvCache {
 public:
  /// It must not outlast the executor.
  KvCache(const Executor& executor, int64_t pages);

  static uint64_t bytes_per_page(const Program& program, bool counts_device);

  /// One for each attention node. A page has the same index in all of them. reserve() may replace them.
  const std::vector<Tensor>& layers() const { return layers_; }
  /// Gives the sequence pages for `length` tokens. Throws if there are too few.
  void reserve(Sequence& sequence, int64_t length);
  /// As Decoder has it. Whole pages are shared, and the last is copied if it is not full.
  void copy_prefix(const Sequence& from, Sequence& to, int64_t length);
  PageLedger& ledger() { return ledger_; }

 private:
  void make_room(int64_t further_pages);
  void grow(int64_t pages);

  const Program& program_;
  Queue* queue_;
  std::vector<std::shared_ptr<std::byte>> memory_;  // for each layer
  std::vector<Tensor> layers_;
  int64_t capacity_;
  int64_t pages_in_layers_ = 0;
  PageLedger ledger_;
};

}  // namespace planish
