#pragma once

#include "backends/cpu/kernels.h"

namespace planish::cpu {

/// Activations that are ready to be multiplied: as int8 if there are `codes`, and otherwise as floats. A row is filled
/// up to whole groups, unless it meets float weights.
struct StagedRows {
  int64_t rows = 0;
  Int8Rows codes{};
  ConstRows floats{};
  /// In the whole product. It picks the loop, so that sums do not depend on how threads share the rows.
  int64_t all_rows = 0;
  /// For each row, those of each block. With them, a weight of their density is looked up rather than expanded.
  const OverlapTables* tables = nullptr;

  StagedRows part(int64_t first, int64_t count) const {
    StagedRows some{count, codes, floats.from(first), rows};
    if (codes.data) some.codes.data += first;
    return some;
  }
};

/// The weight of a product, in any encoding that the CPU has loops for. Linear and Conv kernels share it.
class WeightMatrix {
 public:
  /// The most outputs that one call makes.
  static constexpr int64_t kMaxWidth = 4 * kStripWidth;

  static bool can_hold(const Value& weight);
  static bool takes_int8(const Value& weight, bool scales_by_group);
  /// Whether rows that many floats apart can be multiplied where they lie. Others would evict each other.
  static bool suits_rows_of(int64_t stride) { return stride % 1024 != 0; }
  /// A constant filter in f32 counts as a matrix over its taps and then its channels.
  WeightMatrix(const Value& weight, const KernelContext& context);

  int64_t outputs() const { return outputs_; }
  int64_t depth() const { return depth_; }
  int64_t groups() const { return ceil_div(depth_, kGroup); }
  int64_t blocks() const { return ceil_div(depth_, kBlock); }
  int64_t groups_in(int64_t block) const { return std::min(kGroupsPerBlock, groups() - block * kGroupsPerBlock); }
  int64_t strips() const { return ceil_div(outputs_, kStripWidth); }
  bool is_float() const { return !packed_ && !vptq_; }
  /// Of its OverlapCode, or 0.
  int density() const { return packed_ ? packed_->density() : 0; }
  const std::string& code_name() const { return code_name_; }
  /// The least that it needs of int8 activations. A later form will do too.
  /// Only bytes take the code -128, which has no negative.
  BlockForm block_form(bool scales_by_group, bool has_lowest_code) const;
  /// Of each output's weights. Only for integer ones.
  std::vector<float> row_sums() const;
  /// For one call on that many rows.
  Work work(int64_t rows, bool is_int8) const;

  /// What multiply() needs of scratch memory.
  static int64_t scratch_floats(int64_t rows) { return (kExpandedDepth * kStripWidth) + rows * kSumsStride; }
  /// The `width` outputs from `first` on, which starts a strip, and where `finish` and `out` begin. `weight` is the
  /// operand, which float weights that are not packed are read from.
  void multiply(const StagedRows& x, const TensorView& weight, int64_t first, int64_t width, Finish finish,
                FloatRows out, float* scratch) const;

 private:
  static constexpr int64_t kExpandedDepth = 256;
  static constexpr int64_t kSumsStride = kMaxWidth + kPanelWidth;  // the extra keeps rows out of one cache set

  /// A stretch of depth in one strip.
  struct Piece {
    int64_t strip;
    int64_t first;
    int64_t end;
  };

  /// Sums gather in `sums`. Those of the first `ended` columns get their `finish` and go to `out` with the last piece.
  struct Targets {
    int64_t first;
    FloatRows sums;
    int64_t ended = 0;
    Finish finish{};
    FloatRows out{};
  };

  StripResult result_of(const Piece& piece, const Targets& to) const;
  template <class Body>
  void for_pieces(int64_t first, int64_t width, int64_t piece_depth, int64_t bytes_per_input, const Body& body) const;
  void multiply_int8(const StagedRows& x, int64_t width, const Targets& to) const;
  void multiply_overlap(const Int8Product& product, const Piece& piece) const;
  void expand_overlap(const Piece& piece, ExpandedBlock& block) const;
  void multiply_general(const Int8Product& product, const Piece& piece) const;
  Lookahead codes_of(const Piece& piece) const;
  void multiply_strips(const StagedRows& x, int64_t width, const Targets& to) const;
  FloatWeightRows float_rows(const TensorView& weight, int64_t output, int64_t start, int64_t depth) const;
  void multiply_directly(const StagedRows& x, const TensorView& weight, int64_t first, int64_t width,
                         FloatRows sums) const;
  void multiply_expanded(const StagedRows& x, const TensorView& weight, int64_t first, int64_t width, FloatRows sums,
                         float* strip) const;

  const Isa& isa_;
  int64_t outputs_;
  int64_t depth_;
  std::string code_name_;
  double bytes_;
  // With none, float weights are read where they lie.
  std::shared_ptr<const PackedWeight> packed_;
  std::shared_ptr<const FloatStrips> floats_;
  std::shared_ptr<const VptqWeight> vptq_;
};

/// How the rows and the strips of a product are shared among tasks.
struct ProductTasks {
  int64_t rows_each;
  int64_t width_each;

  /// Tasks are wide where that leaves enough of them, since each reads all its rows.
  ProductTasks(int64_t rows, int64_t strips, int threads);
};

}  // namespace planish::cpu
