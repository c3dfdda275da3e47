#pragma once

#include "comm/group.h"
#include "ir/op.h"

namespace planish {

/// An Exchange as an operator. A gathering adds a first axis, and a scattering divides that axis. Files never hold it.
struct Collective {
  static constexpr std::string_view kName = "Collective";
  static constexpr OpTraits kTraits{.row_wise = true, .is_awaited = true};  // row-wise as split models use it

  std::shared_ptr<comm::Group> group;
  comm::Exchange::Kind kind = comm::Exchange::Kind::all_gather;
  comm::Reduction reduction = comm::Reduction::sum;
  int root = 0;
  /// Unless it is empty, a gathering joins the ranks' columns instead. Each rank's start here, and then comes the end.
  std::vector<int64_t> columns;

  void fields(auto visit) { visit("columns", columns); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;

  /// The ranks of a split model have the same rows, and so skip the same idle experts.
  bool runs_when_empty() const { return columns.empty(); }
  /// Columns arrive rank after rank, and `starts` gets where.
  comm::Exchange exchange(const TensorView& from, void* to, std::vector<int64_t>& starts) const;
  std::span<const int64_t> agreed_shape(Views in, Views out) const { return (columns.empty() ? in : out)[0].shape; }
};

}  // namespace planish
