#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/layouts.h"
#include "ops/layers.h"

namespace planish::cpu {

/// The running state of one query's softmax.
struct SoftmaxState {
  float peak;
  float total;
};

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

/// Natural codes up to `top`, less the zero point, or fp8 ones; times the scale.
struct CodeGrid {
  float top;
  bool is_fp8;
  float scale;
  float zero_point;
};

/// The single-threaded loops that each instruction set supplies. A row function's input and output may be the same.
struct Isa {
  std::string_view name;

  void (*multiply_panel)(const PanelProduct&);
  /// y[i] = x . (row i)
  void (*dot_float_rows)(const FloatWeightRows&, const float* x, float* y);
  /// Transposes into [depth][16], with zeros for absent rows.
  void (*pack_float_panel)(const FloatWeightRows&, float* panel);

  void (*dot_general_panel)(const GeneralPanel&, const float* x, float* y);
  void (*expand_general_panel)(const GeneralPanel&, float* panel);

  // These leave out the scale of each output, which the caller applies with the bias.
  void (*dot_integer_panel)(const IntegerPanel&, const float* x, float* y);
  void (*expand_integer_panel)(const IntegerPanel&, float* panel);
  /// `scratch` holds kIntegerScratchPerGroup bytes for each group.
  void (*multiply_int8)(const IntegerPanel&, const Int8Rows& x, int64_t rows, FloatRows y, std::byte* scratch);
  /// As the Encode operator does. A block with a NaN or an infinity gets a NaN scale.
  void (*encode_row)(const float* x, const Int8Rows& out);
  /// Rounds x * factor as Encode does with a given scale. Returns false if there was a NaN, which no code stands for.
  bool (*round_to_codes)(const float* x, int64_t n, float factor, float scale, float zero_point, int8_t* codes);
  /// Makes a row of whole groups of codes that share one scale.
  void (*group_codes)(const int8_t* codes, float scale, const Int8Rows& out);

  /// RmsNorm or, if `centre`, LayerNorm. `bias` may be null.
  void (*normalize)(const float* x, const float* gain, const float* bias, float epsilon, bool centre, int64_t n,
                    float* y);
  /// y = x * scale + shift, where either may be null.
  void (*scale_shift)(const float* x, const float* scale, const float* shift, int64_t n, float* y);
  void (*activate)(ActivationKind, const float* x, int64_t n, float* y);
  void (*apply_curve)(Curve, const float* x, int64_t n, float* y);
  double (*sum)(const float* x, int64_t n);
  Extremes (*extremes)(const float* x, int64_t n);
  void (*sum_taps)(const Taps&, int64_t n, float* y);
  /// As the Encode operator does.
  void (*round_to_grid)(const float* x, CodeGrid, int64_t n, float* y);
  void (*rotate)(float* x, int64_t n, int64_t block);
  void (*rope)(const float* x, const float* table, int64_t head_size, int64_t n, float* y);
  void (*to_half)(const float* x, int64_t n, Half* y);
  /// Turns further scores into weights in place, and rescales the values mixed so far to match. Both lengths are
  /// multiples of 16, and a hidden score is minus infinity.
  void (*softmax_step)(float* scores, int64_t n, SoftmaxState& state, float* mixed, int64_t mixed_size);
};

inline constexpr int64_t kIntegerScratchPerGroup = (kGroup + 4) * kPanelWidth;

/// Those that this machine can run, the fastest first and the portable one last.
const std::vector<Isa>& available_isas();

/// The one that PLANISH_ISA names, or else the fastest.
const Isa& chosen_isa();

// Each defined in its file under isa/.
Isa portable_isa();
Isa avx2_isa();
Isa avx512_isa();
void use_avx2_integer_kernels(Isa& isa);
void use_avx512_integer_kernels(Isa& isa);

}  // namespace planish::cpu
