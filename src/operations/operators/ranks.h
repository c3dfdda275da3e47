#pragma once

#include "comm/collective.h"
#include "operations/definition.h"

namespace planish::ops {

/// The group that a Param names. It is joined when a formula first needs it.
class Ranks {
 public:
  /// Checks the fields that all collectives have.
  explicit Ranks(const auto& param)
      : rank(static_cast<int>(param.rank)),
        size(static_cast<int>(param.rank_size)),
        domain_(param.comm_domain),
        mode_(param.comm_mode) {
    check(param.rank, param.rank_size, param.rank_root, param.backend, param.hccl_comm, param.rank_table_file);
  }

  std::shared_ptr<comm::Group> group() const;
  Term exchange(Term x, comm::Exchange::Kind kind, comm::Reduction reduction = comm::Reduction::sum,
                int root = 0) const {
    return x.apply(Collective{group(), kind, reduction, root});
  }

  int rank;
  int size;

 private:
  void check(int64_t given_rank, int64_t given_size, int64_t root, const std::string& backend, const void* handle,
             const std::string& table) const;

  std::string domain_;
  CommMode mode_;
};

}  // namespace planish::ops
