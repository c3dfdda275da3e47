#pragma once

#include <vector>

#include "runtime/executor.h"
#include "runtime/sequence.h"

namespace planish {

/// The pages of a paged Program's attention nodes. On the host a page takes memory only once it has been written. On a
/// device the layers move to larger blocks as they fill.
class KvCache {
 public:
  /// It must not outlast the executor.
  KvCache(const Executor& executor, int64_t pages);

  static int64_t pages_for(int64_t tokens);
  static uint64_t host_bytes_per_page(const Program& program);

  /// One for each attention node. A page has the same index in all of them. reserve() may replace them.
  const std::vector<Tensor>& layers() const { return layers_; }
  /// Gives the sequence pages for `length` tokens. Throws if there are too few.
  void reserve(Sequence& sequence, int64_t length);
  /// Forgets the tokens from `length` on, and takes back the pages that this frees.
  void truncate(Sequence& sequence, int64_t length);

 private:
  void grow(int64_t pages);

  const Program& program_;
  Queue* queue_;
  std::vector<std::shared_ptr<std::byte>> memory_;  // for each layer
  std::vector<Tensor> layers_;
  int64_t capacity_;
  int64_t pages_in_layers_ = 0;
  int64_t never_used_ = 0;
  std::vector<int64_t> returned_;
};

}  // namespace planish
