#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/overlap_layouts.h"
#include "ops/layers.h"

namespace planish::cpu {

/// Of some of a query's scores: the highest, and the sum of their weights.
struct SoftmaxState {
  float peak;
  float total;
};

/// How far below the highest score a weight may become 0. Attention stops where it changes no sum, which keeps
/// denormals out of its products. A Softmax goes on to the smallest normal number, since its logarithm may be taken.
inline constexpr float kAttentionReach = 60;
inline constexpr float kSoftmaxReach = 87;

enum class Curve : uint8_t { exp, sigmoid, tanh };

/// Both are NaN if any element is.
struct Extremes {
  float lowest;
  float highest;
};

/// y[i] = bias + the sum over t < count of weights[t] * x[i + offsets[t]].
struct Taps {
  const float* x;
  const int64_t* offsets;
  const float* weights;
  int64_t count;
  float bias;
};

/// Neighbouring places of a channels-last image, whose windows all have the same taps.
struct WindowRun {
  struct Tap {
    int64_t input;
    int64_t weight;
  };
  enum class Join : uint8_t { weighted_sum, sum, max };

  Join join;
  const float* x;
  int64_t x_step;
  int64_t places;
  int64_t channels;
  std::span<const Tap> taps;
  const float* weights = nullptr;
  const float* bias = nullptr;  ///< optional
  float factor = 1;             ///< of a plain sum
  Bounds bounds{};
};

/// A 3 x 3 filter for each channel, along one line of a channels-last image. Places outside it hold zeros.
struct SlidingSquare {
  std::array<const float*, 3> lines{};  ///< null if outside
  int64_t first;                        ///< the first window's first column
  int64_t inputs;
  int64_t stride;  ///< 1 or 2
  int64_t places;
  int64_t channels;
  ConstRows weights;  ///< a row for each tap
  const float* bias;  ///< optional
  Bounds bounds;
};

/// Natural codes up to `top`, less the zero point, or fp8 ones; times the scale.
struct CodeGrid {
  float top;
  bool is_fp8;
  float scale;
  float zero_point;
};

/// As Encode with a given scale, after an optional factor for each element. Codes are then raised by `raise`.
struct Rounding {
  const float* factors;
  float scale;
  float zero_point;
  int raise;
  float lowest_code = -127;
};

/// What follows a product: bounds(activation(sum * scale + bias + before)) * gate + after. Each part is optional.
struct Finish {
  const float* scales = nullptr;
  const float* bias = nullptr;
  ConstRows before{};
  ActivationKind activation = ActivationKind::identity;
  Bounds bounds{};
  ConstRows gates{};
  ConstRows after{};

  Finish from(int64_t row, int64_t column) const {
    const auto moved = [column](const float* each) { return each ? each + column : nullptr; };
    return {moved(scales),          moved(bias), before.from(row, column), activation, bounds, gates.from(row, column),
            after.from(row, column)};
  }
};

/// The loops for int8 activations.
struct IntegerLoops {
  /// 128 where one side of a product must be unsigned, and otherwise 0.
  int byte_raise;
  /// Whether multiply_byte_block() is slower if two neighbouring weights sum to more than 128 in magnitude.
  bool saturates_pairs;
  /// Fills in what the form needs beside the codes and the scales.
  void (*sum_blocks)(ActivationBlock*, int64_t rows, int64_t groups, BlockForm, int zero_point);
  /// Leaves out the scale of each output.
  void (*multiply_integer_block)(const Int8Product&, const IntegerStrip& block);
  /// Likewise, for one row and a whole strip.
  void (*stream_integer_strip)(const Int8Rows& x, const IntegerStrip&, float* y);
  /// Leaves out the intercepts.
  void (*multiply_general_block)(const Int8Product&, const GeneralStrip& block, const Spans&);
  void (*multiply_byte_block)(const Int8Product&, const ByteBlock&);
  /// For one row, which has tables for each block. These three leave out the scale of each output too.
  void (*look_up_overlap_strip)(const OverlapStrip&, int64_t groups, const OverlapTables*, float* y);
  void (*expand_overlap_block)(const OverlapStrip&, int64_t first_group, int64_t groups, ExpandedBlock&);
  void (*multiply_expanded_block)(const Int8Product&, const ExpandedBlock&);
  /// Multiplies in registers, as fast as it can be done. Returns the number of operations.
  double (*spin)(int64_t turns);
};

/// The single-threaded loops that each instruction set supplies. A row function's input and output may be the same.
struct Isa {
  std::string_view name;
  IntegerLoops integers;

  void (*multiply_strip)(const StripProduct&);
  void (*multiply_panel)(const PanelProduct&);
  /// y[i] = x . (row i)
  void (*dot_float_rows)(const FloatWeightRows&, const float* x, float* y);
  /// Transposes into 16 columns, with zeros for absent rows.
  void (*pack_float_panel)(const FloatWeightRows&, FloatRows panel);
  void (*multiply_byte_rows)(const ByteRows&);
  double (*spin)(int64_t turns);

  /// For one block, whose codes are multiplied less `centre`. Intercepts are left out unless they are asked for.
  void (*find_spans)(const GeneralStrip& block, float centre, bool with_intercepts, Spans&);
  void (*dot_general_strip)(const GeneralStrip&, const float* x, float* y);
  void (*expand_general_strip)(const GeneralStrip&, float* strip);
  // These leave out the scale of each output, which the caller applies with the bias.
  void (*dot_integer_strip)(const IntegerStrip&, const float* x, float* y);
  void (*expand_integer_strip)(const IntegerStrip&, float* strip);
  void (*widen_expanded_block)(const ExpandedBlock&, int64_t groups, float* strip);
  /// The last nibbles of a block reach into the `next`, which is null at the end of a row.
  void (*build_overlap_tables)(const ActivationBlock&, const ActivationBlock* next, int64_t groups, int density,
                               OverlapTables&);
  void (*finish)(ConstRows sums, int64_t rows, int64_t width, const Finish&, FloatRows y);

  /// As the Encode operator does, with one scale for the block or for each group. A NaN or an infinity gives a NaN
  /// scale.
  void (*encode_block)(const float* x, int64_t groups, bool scales_by_group, int raise, ActivationBlock&);
  /// Returns false if there was a NaN, which no code stands for.
  bool (*round_to_codes)(ConstRows x, int64_t rows, int64_t n, const Rounding&, StridedRows<int8_t> codes);

  void (*join_windows)(const WindowRun&, FloatRows y);
  void (*slide_square)(const SlidingSquare&, FloatRows y);
  /// Winograd's transforms for tiles of 2 x 2 or 4 x 4 outputs; see winograd.h. Each goes from the rows at `from` to
  /// those of `to`, both in row-major order of their square. `n` is a multiple of 16.
  void (*spread_tile)(int tile, const float* const* from, int64_t n, FloatRows to);
  void (*gather_tile)(int tile, ConstRows from, int64_t n, FloatRows to);
  /// The same for a line of 4 outputs.
  void (*spread_run)(const float* const* from, int64_t n, FloatRows to);
  void (*gather_run)(ConstRows from, int64_t n, FloatRows to);

  /// RmsNorm or, if `centre`, LayerNorm. `bias` may be null.
  void (*normalize)(const float* x, const float* gain, const float* bias, float epsilon, bool centre, int64_t n,
                    float* y);
  /// y = x * scale + shift, where either may be null.
  void (*scale_shift)(const float* x, const float* scale, const float* shift, int64_t n, float* y);
  /// y = x * factor + shift, where that may be null.
  void (*scale_by)(const float* x, float factor, const float* shift, int64_t n, float* y);
  void (*activate)(ActivationKind, const float* x, int64_t n, float* y);
  void (*apply_curve)(Curve, const float* x, int64_t n, float* y);
  double (*sum)(const float* x, int64_t n);
  Extremes (*extremes)(const float* x, int64_t n);
  void (*sum_taps)(const Taps&, int64_t n, float* y);
  /// As the Encode operator does.
  void (*round_to_grid)(const float* x, CodeGrid, int64_t n, float* y);
  /// y = codes * factor + shift, where `shifts` stands in for that unless it is null.
  void (*scale_codes)(const uint8_t* codes, float factor, float shift, const float* shifts, int64_t n, float* y);
  void (*rotate)(float* x, int64_t n, int64_t block);
  void (*rope)(const float* x, const float* table, int64_t head_size, int64_t n, float* y);
  void (*to_half)(const float* x, int64_t n, Half* y);
  /// Turns scores into weights in place, the highest into 1. `n` is a multiple of 16, and a hidden score is minus
  /// infinity.
  SoftmaxState (*softmax_step)(float* scores, int64_t n, float reach);

  int raise_for(BlockForm form) const { return form == BlockForm::bytes ? integers.byte_raise : 0; }
};

/// Those that this machine can run, the fastest first and the portable one last.
const std::vector<Isa>& available_isas();

/// The one that PLANISH_ISA names, or else the fastest.
const Isa& chosen_isa();

// Each defined in its file under isa/.
Isa portable_float_loops();
Isa avx2_float_loops();
Isa avx512_float_loops();
IntegerLoops portable_integer_loops();
IntegerLoops avx2_integer_loops();
IntegerLoops avx_vnni_integer_loops();
IntegerLoops avx512_integer_loops();
IntegerLoops avx512_vnni_integer_loops();
IntegerLoops neon_dot_integer_loops();
IntegerLoops neon_i8mm_integer_loops();

}  // namespace planish::cpu
