#pragma once

#include <array>
#include <variant>

#include "comm/exchange.h"
#include "compiler/device.h"
#include "ir/vptq_form.h"
#include "ops/ragged_layout.h"
#include "planish/tensor.h"

// The arguments of each kernel. Pointers are to device memory, and sizes and strides count elements.

namespace planish::cuda {

inline constexpr int kMaxAxes = 8;
using Axes = std::array<int64_t, kMaxAxes>;

/// Leads from a place in a dense tensor to the elements of `kOperands` others. The innermost axis comes first.
template <int kOperands>
struct Indexing {
  int rank = 0;
  int64_t size = 1;
  Axes lengths{};
  std::array<Axes, kOperands> strides{};
};

// clang-format off
enum class Function : uint8_t {
  identity, abs, ceil, cos, erf, exp, expm1, floor, is_nan, log, log1p, neg, relu, round, sigmoid, sign, sin, softplus,
  sqrt, tanh, silu, gelu, gelu_tanh, add, sub, mul, div, pow, max, min, equal, less, less_or_equal, bit_and, bit_or,
  bit_xor
};
// clang-format on

/// The types whose elements kernels can read and write as numbers.
constexpr bool is_computable(DType dtype) {
  return dtype <= DType::bf16 || dtype == DType::i8 || dtype == DType::i32 || dtype == DType::i64 ||
         dtype == DType::u8 || dtype == DType::boolean;
}

/// E4M3's bits are those of an f16 that is 256 times smaller, less one bit of exponent.
inline constexpr float kFp8OverF16 = 256;

// Single elements

struct MapJob {
  Function function;
  DType from;
  DType to;
  const void* a;
  const void* b;
  void* out;
  Indexing<2> operands;
};

struct ChooseJob {
  int element_bytes;
  const uint8_t* choices;
  const void* if_true;
  const void* if_false;
  void* out;
  Indexing<3> operands;
};

/// Counts from `first`, and starts again after `length`.
struct PositionsJob {
  int64_t* out;
  int64_t size;
  int64_t length;
  int64_t first = 0;
};

struct RopeJob {
  const float* x;
  const float* table;
  float* out;
  int64_t rows;
  int width;
  int head_size;
  int turned;
};

// Movement

struct CopyJob {
  int element_bytes;
  const void* from;
  void* to;
  Indexing<2> from_and_to;
};

/// Each element lies `step` times its index beyond where `from_and_indices` leads.
struct GatherJob {
  int element_bytes;
  const void* from;
  const int64_t* indices;
  void* out;
  int64_t length;
  int64_t step;
  Indexing<2> from_and_indices;
};

/// As WriteRows, with places.
struct PlaceJob {
  int element_bytes;
  const void* from;
  const int64_t* places;
  void* to;
  int64_t rows;
  int64_t width;
};

struct PadJob {
  enum class Mode : uint8_t { constant, edge, reflect, wrap };

  Mode mode;
  int element_bytes;
  const void* from;
  const void* filler;  ///< Null for zero.
  void* out;
  Indexing<1> source;
  Axes before;
  Axes inner_lengths;
};

// Reductions

/// Joins f32 or i64 elements. `out` is [kept, parts], and each part takes a share of `joined`.
struct ReduceJob {
  Function function;
  DType dtype;
  const void* x;
  void* out;
  int parts;
  float divisor;
  Indexing<1> kept;
  Indexing<1> joined;
};

/// f32 [outer, length, inner], taken along the middle axis.
struct Lines {
  const float* x;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

struct SoftmaxJob {
  Lines lines;
  float* out;
};

/// Running sums of f32 or i64 [outer, length, inner], along the middle axis.
struct ScanJob {
  DType dtype;
  const void* x;
  void* out;
  int64_t outer;
  int64_t length;
  int64_t inner;
  bool is_exclusive;
  bool is_reversed;
};

struct TopJob {
  Lines lines;
  int64_t count;
  bool largest;
  float* values;
  int64_t* indices;
};

/// Adds to `counts`.
struct HistogramJob {
  const float* x;
  int64_t size;
  const float* low;
  const float* high;
  int bins;
  int64_t* counts;
};

// Experts

/// Sorts the choices by expert, stably. `rows` gets the row of each in the new order, and `places` where each went.
struct RouteJob {
  const int64_t* choices;
  int64_t count;
  int64_t per_row;
  int experts;
  int64_t* rows;
  int64_t* places;
};

struct MixJob {
  const float* sorted;
  const int64_t* places;
  const float* weights;
  float* out;
  int64_t rows;
  int64_t per_row;
  int64_t width;
};

// Rounding activations

struct CodeGrid {
  enum class Kind : uint8_t { none, integer, natural, fp8 };

  Kind kind = Kind::none;
  float top = 0;
};

/// Encode, where each group finds its own scale.
struct EncodeJob {
  CodeGrid grid;
  bool finds_zero_point;
  const float* x;
  float* out;
  int64_t rows;
  int64_t width;
  int64_t group;
};

struct EncodeGivenJob {
  CodeGrid grid;
  const float* x;
  const float* scale;
  const float* zero_point;  ///< May be null.
  float* out;
  Indexing<2> scale_and_zero_point;
};

/// Norm, channel scale, rotation and rounding, each optional, as FusedLinear has them.
struct RowsJob {
  static constexpr int kMaxRotation = 256;

  const float* x = nullptr;
  int64_t rows = 0;
  int width = 0;
  const float* gain = nullptr;  ///< Null for no norm.
  const float* bias = nullptr;
  bool centres = false;
  float epsilon = 0;
  const float* channel_scale = nullptr;
  int rotation = 0;
  CodeGrid grid;  ///< Not natural.
  int group = 0;  ///< 32, 256, or 0 for the whole row.
  const float* given_scale = nullptr;
  /// f32 and bf16 take the numbers. f16 takes them over a power of two, and i8 and fp8 take the codes of a whole row.
  DType to = DType::f32;
  void* out = nullptr;
  int stride = 0;               ///< Zeros fill the rest of a row.
  float* row_scales = nullptr;  ///< What each row of `out` must be multiplied by. May be null for f32 and bf16.
};

// Weights

/// Packed codes in the order in which warps read them. A tile has 32 outputs and 128 inputs, and those of a strip of
/// outputs follow each other. Lane 4g + t of a warp owns, of the outputs g + 8r, the inputs 32c + 8t to 32c + 8t + 7,
/// for r and c from 0 to 3. That is one pack of codes for each r. A tile is words [bits][lane][r].
/// With overlapping codes the lane owns the inputs 32t to 32t + 31, and its words are their nibbles. The level of an
/// output is then the 8 inputs' nibbles before the tile, whose lowest bit says that there are any.
struct Tiles {
  static constexpr int kOutputs = 32;
  static constexpr int kInputs = 128;
  enum class Codes : uint8_t { integer, table, fp8, overlap };

  struct Format {
    Codes codes = Codes::integer;
    int bits = 0;  ///< 2 to 6, or 8: the words of a pack.
    /// 0: the levels of a tile are bytes [g][r][c], each an integer scale plus 128. Otherwise they are
    /// [spans][g][r] pairs of an f16 scale and offset, for 1, 4 or 8 spans.
    int spans = 0;
    std::array<uint32_t, 4> table{};  ///< 16 numbers plus 128.
    int density = 0;
    /// See overlap_words().
    const uint32_t* books = nullptr;

    bool operator==(const Format&) const = default;
  };

  const uint32_t* codes = nullptr;
  const uint32_t* levels = nullptr;
  int strips = 0;
};

/// As many matrices as one launch takes.
inline constexpr int kMaxSiblings = 3;

/// Multiplies few rows [rows, steps * 128] of f16 or bf16, unpacking in registers. Each of `splits` takes a share of
/// the steps. The matrices' sums lie side by side in [splits, rows, stride].
struct TileProductJob {
  static constexpr int kStripsInBlock = 4;
  static constexpr int kRowsInBlock = 16;
  /// As many as leave each thread the registers for two tiles.
  static constexpr int blocks_in_multiprocessor(int bits, bool has_byte_scales) {
    const int words = bits + (has_byte_scales ? 1 : 4);
    return words <= 5 ? 4 : words <= 9 ? 3 : 2;
  }

  Tiles::Format format;
  std::array<Tiles, kMaxSiblings> matrices{};
  int steps = 0;
  int splits = 1;
  bool uses_tensor_cores = true;  ///< Otherwise there is one row.
  DType dtype = DType::f16;
  const void* x = nullptr;
  int rows = 0;
  float* sums = nullptr;
  int64_t stride = 0;
};

/// Writes [strips * 32, steps * 128] as f16 or bf16 or, where the levels are all 1, as i8 or fp8.
struct ExpandJob {
  Tiles::Format format;
  Tiles matrix;
  int steps;
  DType to;
  void* out;
};

/// Turns sums into a FusedLinear's results.
struct FinishJob {
  struct Product {
    const void* sums = nullptr;
    int splits = 1;
    const float* scales = nullptr;  ///< By output. This and the bias may be null.
    const float* bias = nullptr;
    float* out = nullptr;
    int64_t outputs = 0;
    int64_t out_stride = 0;
  };

  std::array<Product, kMaxSiblings> products{};
  bool sums_are_integers = false;
  int64_t rows = 0;
  int64_t stride = 0;
  const float* row_scales = nullptr;
  Function activation = Function::identity;
  bool gated = false;
  const float* residual = nullptr;
};

/// Rows of a constant in the layout that files have, exactly as EncodedTensor decodes them.
struct TableJob {
  static constexpr int kMaxLevels = 8;
  struct Level {
    enum class Role : uint8_t { none, scale, zero_point, offset };

    Role role = Role::none;
    DType dtype = DType::f32;
    int group = 0;
    const void* entries = nullptr;
  };

  const void* codes = nullptr;
  DType dtype = DType::f32;  ///< Where there are no bits.
  int bits = 0;
  const float* numbers = nullptr;
  /// For overlapping codes, in place of the numbers.
  int density = 0;
  const uint32_t* books = nullptr;
  std::array<Level, kMaxLevels> levels{};
  int64_t table_rows = 0;
  int width = 0;
  const int64_t* indices = nullptr;
  int64_t count = 0;
  float* out = nullptr;
};

/// The parts of a VptqMatrix, in their order.
struct VptqParts {
  VptqForm form;
  int64_t rows = 0;
  int width = 0;
  const uint32_t* indices = nullptr;
  const void* centroids = nullptr;
  const void* residuals = nullptr;
  const uint16_t* outlier_indices = nullptr;
  const void* outlier_centroids = nullptr;
  const uint16_t* order = nullptr;
  const void* scales = nullptr;
  const void* offsets = nullptr;
};

/// Writes [count, stride] in a float type: the listed rows or, with no list, those from `first` on.
struct VptqExpandJob {
  VptqParts matrix;
  const int64_t* listed = nullptr;
  int64_t first = 0;
  int64_t count = 0;
  DType to = DType::f32;
  void* out = nullptr;
  int64_t stride = 0;
};

/// Multiplies few rows [rows, x_stride] of a float type by the whole matrix, looking each vector up.
struct VptqProductJob {
  VptqParts matrix;
  DType dtype;
  const void* x;
  int rows;
  int64_t x_stride;
  float* sums;
  int64_t stride;
};

/// out [batch, rows, columns] = a [rows, depth] times b [depth, columns], through cuBLASLt. Sums are f32, or i32 for
/// i8.
struct GemmJob {
  struct Matrix {
    const void* data = nullptr;
    int64_t stride = 0;
    bool is_transposed = false;
    int64_t batch_stride = 0;
  };

  DType from = DType::f32;
  DType to = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix a;
  Matrix b;
  void* out = nullptr;
  int64_t out_stride = 0;
  int batch = 1;
  bool accumulates = false;
  /// Lets cuBLASLt round the parts of a split depth, or add them in no fixed order.
  bool may_join_freely = false;
};

/// A ByteProduct that cuBLASLt does not take.
struct ByteProductJob {
  const int8_t* x;
  const int8_t* weights;
  const uint8_t* places;  ///< May be null.
  int32_t* out;
  int64_t batch;
  int64_t rows;
  int64_t outputs;
  int depth;
  int weights_in_row;
  int places_in_row;
};

// Attention

/// RaggedAttention. Optional operands may be null, and the result starts as zeros.
struct RaggedJob {
  /// Rows from `first_rows` on lie in `more`.
  struct Rows {
    const void* first;
    const void* more;
    DType dtype;
    int width;
  };

  RaggedSettings settings;
  const float* q;
  float* out;
  int64_t queries;
  int heads;
  Rows keys;
  Rows values;
  int64_t first_rows;
  const QuerySpan* spans;
  int64_t span_count;
  const KeyRun* runs;
  const void* mask;
  DType mask_dtype;
  const float* slopes;
  const float* key_biases;
  const float* weight_steps;
};

/// A page has, for each KV head, keys and then values: [64, room] elements and, in i8, 64 f32 scales.
struct AttentionJob {
  static constexpr int kPageTokens = 64;
  static constexpr int kMaxHeadSize = 256;
  /// Query heads that one warp takes over their keys, and the keys that it takes at a time.
  static constexpr int kHeadsInWarp = 8;
  static constexpr int kKeysInWarp = 32;

  const float* q = nullptr;
  const float* k = nullptr;
  const float* v = nullptr;
  float* out = nullptr;
  int64_t tokens = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int room = 0;
  float scale = 1;
  float score_cap = 0;
  int64_t window = 0;
  const float* distance_bias = nullptr;
  int64_t bias_columns = 0;

  DType state = DType::f32;
  std::byte* pages = nullptr;
  int64_t part_bytes = 0;
  int64_t blocks = 0;
  /// If these three are null, the sequences are `length` tokens each, and own consecutive pages.
  const int64_t* positions = nullptr;
  const int64_t* sequences = nullptr;
  const int64_t* table = nullptr;
  int64_t length = 0;

  /// For prompts, on tensor cores. Not for an f32 state, or heads of odd size.
  bool is_tiled = false;
  /// Otherwise the context goes in parts of `keys_in_split`. Several need [tokens, heads, splits, room + 2].
  int splits = 1;
  int64_t keys_in_split = 0;
  float* partials = nullptr;
};

// Windows

/// Over [batch, channels, three spatial axes], of which the first may be idle.
struct SlidingWindow {
  using Triple = std::array<int, 3>;

  int64_t batch = 0;
  int64_t channels = 0;
  Triple inputs{1, 1, 1};
  Triple outputs{1, 1, 1};
  Triple kernel{1, 1, 1};
  Triple stride{1, 1, 1};
  Triple dilation{1, 1, 1};
  Triple before{};
  Triple after{};
};

struct PoolJob {
  enum class Kind : uint8_t { max, sum, mean, padded_mean };

  Kind kind;
  SlidingWindow window;
  const float* x;
  float* out;
};

struct PatchesJob {
  SlidingWindow window;
  const float* x;
  float* out;
};

/// `window` is that of the convolution which this undoes, so its inputs are the results.
struct TransposedConvolutionJob {
  SlidingWindow window;
  int64_t x_channels;
  int64_t groups;
  const float* x;
  const float* weight;
  const float* bias;  ///< May be null.
  float* out;
};

/// Mixes each of `outputs` places along the lines from up to `taps` shares. One with none is `outside`.
struct ResizeJob {
  struct Share {
    int64_t index = -1;
    float weight = 0;
  };

  Lines lines;
  int64_t outputs;
  int taps;
  float outside;
  const Share* shares = nullptr;
  float* out = nullptr;
};

/// Through cuDNN, which pads both ends alike.
struct ConvolutionJob {
  DType dtype;
  SlidingWindow window;
  int groups;
  int filters;
  const void* x;
  const void* weight;
  void* out;
};

/// Through NCCL, which reduces floats, i8, i32 and i64.
struct ExchangeJob {
  void* ranks;
  int size;
  comm::Exchange exchange;
  size_t element_bytes;
};

struct DrawJob {
  Draw::Rules rules;
  const float* logits;
  float* scores;  ///< Scratch.
  int vocabulary;
  const int32_t* history_and_banned;
  int history;
  int banned;
  int32_t* token;
};

using Job = std::variant<MapJob, ChooseJob, PositionsJob, RopeJob, CopyJob, GatherJob, PadJob, ReduceJob, SoftmaxJob,
                         TopJob, HistogramJob, RouteJob, MixJob, EncodeJob, EncodeGivenJob, RowsJob, TileProductJob,
                         ExpandJob, FinishJob, TableJob, VptqExpandJob, VptqProductJob, GemmJob, AttentionJob, PoolJob,
                         PatchesJob, TransposedConvolutionJob, ResizeJob, ConvolutionJob, DrawJob, PlaceJob, ScanJob,
                         ByteProductJob, RaggedJob, ExchangeJob>;

}  // namespace planish::cuda
