#pragma once

// Matrix products with float activations.

#include "backends/cpu/isa/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace planish::cpu {
namespace {

// Two vectors of weights and an activation leave room for this many rows of two sums.
constexpr int kTileRows = kFloatRegisters == 32 ? 12 : 6;

constexpr int fewer_rows(int rows) { return rows == 12 ? 8 : rows > 4 ? 4 : rows - 1; }

/// A place in each of some rows. One pointer serves three rows, which x86 reaches by scaling the stride. The empty
/// assembly keeps compilers from giving each row an offset of its own, for which they lack the registers.
template <int kRows>
class RowCursor {
 public:
  HWY_INLINE explicit RowCursor(ConstRows rows) : stride_(rows.stride * int64_t{sizeof(float)}) {
    PLANISH_UNROLL
    for (int r = 0; r < kRows; r += 3) bases_[r / 3] = rows.row(r);
  }

  HWY_INLINE float at(int r, int ahead) {
    if (r % 3 == 0) asm("" : "+r"(bases_[r / 3]), "+r"(stride_));
    return reinterpret_cast<const float*>(reinterpret_cast<const char*>(bases_[r / 3]) + r % 3 * stride_)[ahead];
  }
  HWY_INLINE void advance(int64_t floats) {
    PLANISH_UNROLL
    for (const float*& base : bases_) base += floats;
  }

 private:
  const float* bases_[(kRows + 2) / 3];
  int64_t stride_;
};

/// Left to choose the form of the instruction, GCC moves sums between registers, and spills some.
HWY_INLINE void add_product(FloatVector& sum, FloatVector a, FloatVector b) {
#if PLANISH_AVX2_OR_WIDER
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

template <int kRows, int kVectors>
struct FloatTile {
  FloatVector sums[kRows][kVectors];

  // GCC builds an implicit constructor without the target, and then cannot inline that of NEON's vectors.
  HWY_INLINE FloatTile() {}  // NOLINT(modernize-use-equals-default)

  /// Calls `body(sum, row, column)`.
  template <class Body>
  HWY_INLINE void for_each(const Body& body) {
    PLANISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      body(sums[i / kVectors][i % kVectors], i / kVectors, i % kVectors * kLanes);
  }

  HWY_INLINE void clear() {
    for_each([&](FloatVector& sum, int, int) HWY_ATTR { sum = hn::Zero(Floats{}); });
  }

  /// Earlier sums join last, so that rounding errors grow with a piece's depth and not with the whole.
  HWY_INLINE void add_if_any(ConstRows terms) {
    if (!terms.data) return;
    for_each([&](FloatVector& sum, int r, int column) HWY_ATTR { sum += hn::LoadU(Floats{}, terms.row(r) + column); });
  }

  template <class B>
  HWY_INLINE void add_step(RowCursor<kRows>& a, int ahead, const B* b, int64_t b_panel) {
    FloatVector weights[kVectors];
    PLANISH_UNROLL
    for (int v = 0; v < kVectors; ++v)
      weights[v] = load_floats(Floats{}, b + v / kPanelVectors * b_panel + v % kPanelVectors * kLanes);
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const FloatVector x = hn::Set(Floats{}, a.at(r, ahead));
      PLANISH_UNROLL
      for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], x, weights[v]);
    }
  }

  HWY_INLINE void store(FloatRows c) {
    for_each([&](FloatVector& sum, int r, int column) HWY_ATTR { hn::StoreU(sum, Floats{}, c.row(r) + column); });
  }
};

constexpr int kStepsPerTurn = 4;

template <int kRows>
HWY_INLINE void strip_tile(const StripProduct& p, int64_t row, int64_t column, bool is_bounded, Fetcher& fetcher) {
  const Floats d;
  FloatTile<kRows, 2> tile;
  tile.clear();
  RowCursor<kRows> a(p.a.from(row));
  const float* b = p.b + column;
  const float* end = b + p.depth * kStripWidth;
  PLANISH_KEEP_ROLLED
  for (const float* whole = end - p.depth % kStepsPerTurn * kStripWidth; b != whole; a.advance(kStepsPerTurn)) {
    fetcher.turn();
    PLANISH_UNROLL
    for (int step = 0; step < kStepsPerTurn; ++step, b += kStripWidth) tile.add_step(a, step, b, kPanelWidth);
  }
  PLANISH_KEEP_ROLLED
  for (; b != end; a.advance(1), b += kStripWidth) tile.add_step(a, 0, b, kPanelWidth);
  tile.add_if_any(p.to.start.from(row, column));
  tile.add_if_any(p.to.residual.from(row, column));
  if (is_bounded) tile.for_each([&](FloatVector& sum, int, int) HWY_ATTR { sum = bounded(d, sum, p.to.bounds); });
  tile.store(p.to.c.from(row, column));
}

template <int kRows>
HWY_NOINLINE int64_t strip_tiles(const StripProduct& shared, int64_t row, int64_t count) {
  const StripProduct p = shared;  // a copy cannot alias the results
  Fetcher fetcher(row == 0 ? p.ahead : Lookahead{},
                  count * ceil_div(p.to.width, 2 * kLanes) * (p.depth / kStepsPerTurn));
  const bool is_bounded = p.to.bounds != Bounds{};
  for (; count > 0; --count, row += kRows) {
    fetch_results<kRows>(p.to, row);
    PLANISH_KEEP_ROLLED
    for (int64_t column = 0; column < p.to.width; column += 2 * kLanes)
      strip_tile<kRows>(p, row, column, is_bounded, fetcher);
  }
  return row;
}

template <int kRows>
HWY_INLINE void cover_strip(const StripProduct& p, int64_t row) {
  int64_t count = (p.rows - row) / kRows;
  // A tile of one row waits on its own sums, so the last two share their rows more evenly.
  if (kRows == kTileRows && count > 0 && (p.rows - row) % kRows == 1) --count;
  if (count > 0) row = strip_tiles<kRows>(p, row, count);
  if constexpr (kRows > 1) cover_strip<fewer_rows(kRows)>(p, row);
}

void multiply_strip(const StripProduct& p) { cover_strip<kTileRows>(p, 0); }

/// Covers some rows with tiles of `kVectors`, and their last columns with narrower ones.
template <int kRows, int kVectors, class B>
HWY_NOINLINE void panel_tiles(const PanelProduct& shared, int64_t row, int64_t column) {
  const PanelProduct p = shared;
  const int64_t width = p.panels * kPanelWidth;
  const int64_t unrolled = p.a_step == 1 ? p.depth / kStepsPerTurn * kStepsPerTurn : 0;
  const int64_t count = (width - column) / (kVectors * kLanes);
  Fetcher fetcher(row == 0 && column == 0 ? p.ahead : Lookahead{}, count * ceil_div(p.depth, kStepsPerTurn));
  for (; column + kVectors * kLanes <= width; column += kVectors * kLanes) {
    FloatTile<kRows, kVectors> tile;
    tile.clear();
    RowCursor<kRows> a(ConstRows{p.a, p.a_row}.from(row));
    const B* b = static_cast<const B*>(p.b) + column / kPanelWidth * p.b_panel + column % kPanelWidth;
    int64_t k = 0;
    PLANISH_KEEP_ROLLED
    for (; k < unrolled; k += kStepsPerTurn, a.advance(kStepsPerTurn)) {
      if (kRows <= 8) fetcher.turn();  // more rows hide the wait themselves
      PLANISH_UNROLL
      for (int step = 0; step < kStepsPerTurn; ++step, b += p.b_step) tile.add_step(a, step, b, p.b_panel);
    }
    PLANISH_KEEP_ROLLED
    for (; k < p.depth; ++k, a.advance(p.a_step), b += p.b_step) {
      if (kRows <= 8 && k % kStepsPerTurn == 0) fetcher.turn();
      tile.add_step(a, 0, b, p.b_panel);
    }
    if (p.accumulate) tile.add_if_any(p.c.from(row, column));
    tile.store(p.c.from(row, column));
  }
  if constexpr (kVectors > kPanelVectors)
    if (column < width) panel_tiles<kRows, kVectors / 2, B>(p, row, column);
}

template <int kRows, class B>
HWY_INLINE void cover_panels(const PanelProduct& p, int64_t row) {
  // Few rows need more vectors to keep the multipliers busy.
  constexpr int kVectors = kRows * 4 <= kFloatRegisters - 8 || kRows == 1 ? 4 : 2;
  for (; row + kRows <= p.rows; row += kRows) panel_tiles<kRows, kVectors, B>(p, row, 0);
  if constexpr (kRows > 1) cover_panels<fewer_rows(kRows), B>(p, row);
}

void multiply_panel(const PanelProduct& p) {
  if (p.b_type == DType::f16) return cover_panels<kTileRows, Half>(p, 0);
  if (p.b_type == DType::bf16) return cover_panels<kTileRows, BFloat16>(p, 0);
  if (p.b_type == DType::i8) return cover_panels<kTileRows, int8_t>(p, 0);
  cover_panels<kTileRows, float>(p, 0);
}

double spin_floats(int64_t turns) {
  FloatTile<6, 2> tile;
  const FloatVector factor = hn::Set(Floats{}, 1 / static_cast<float>(turns));
  tile.for_each([&](FloatVector& sum, int r, int column) HWY_ATTR { sum = hn::Iota(Floats{}, r * 100.0F + column); });
  for (int64_t turn = 0; turn < turns; ++turn)
    tile.for_each([&](FloatVector& sum, int, int) HWY_ATTR { sum = hn::MulAdd(sum, factor, factor); });
  tile.for_each([&](FloatVector& sum, int, int) HWY_ATTR { asm volatile("" : : "r"(lane_sum(Floats{}, sum))); });
  return 2.0 * kLanes * 12 * static_cast<double>(turns);
}

template <int kRows, class W>
HWY_INLINE void dot_tile(const W* w, int64_t stride, int64_t depth, const float* x, float* y) {
  const Floats d;
  FloatVector sums[kRows];
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) sums[r] = hn::Zero(d);
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    PLANISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      __builtin_prefetch(w + (r + kRows) * stride + k);  // short rows end before the hardware sees a stream
      sums[r] = hn::MulAdd(hn::LoadU(d, x + k), load_floats(d, w + r * stride + k), sums[r]);
    }
  }
  PLANISH_UNROLL
  for (int r = 0; r < kRows; ++r) {
    y[r] = lane_sum(d, sums[r]);
    for (int64_t rest = k; rest < depth; ++rest) y[r] += x[rest] * static_cast<float>(w[r * stride + rest]);
  }
}

void dot_float_rows(const FloatWeightRows& rows, const float* x, float* y) {
  with_typed_rows(rows, [&](const auto* w) HWY_ATTR {
    int64_t r = 0;
    for (; r + 4 <= rows.count; r += 4) dot_tile<4>(w + r * rows.stride, rows.stride, rows.depth, x, y + r);
    for (; r < rows.count; ++r) dot_tile<1>(w + r * rows.stride, rows.stride, rows.depth, x, y + r);
  });
}

void pack_float_columns(const FloatWeightRows& rows, int64_t first, FloatRows panel) {
  with_typed_rows(rows, [&](const auto* w) HWY_ATTR {
    for (int64_t k = first; k < rows.depth; ++k)
      for (int64_t r = 0; r < kPanelWidth; ++r)
        panel.row(k)[r] = r < rows.count ? static_cast<float>(w[r * rows.stride + k]) : 0;
  });
}

#if PLANISH_AVX2_OR_WIDER
template <class W>
HWY_INLINE void transpose_8x8(const W* from, int64_t stride, FloatRows to) {
  using Vector = hn::Vec<EightFloats>;
  const EightFloats d;
  Vector v[8];
  PLANISH_UNROLL
  for (int r = 0; r < 8; ++r) v[r] = load_floats(d, from + r * stride);
  PLANISH_UNROLL
  for (int round = 0; round < 2; ++round) {  // two zips transpose each 4 x 4 quarter
    PLANISH_UNROLL
    for (Vector* q : {v, v + 4}) {
      const Vector zipped[4] = {hn::InterleaveLower(d, q[0], q[2]), hn::InterleaveUpper(d, q[0], q[2]),
                                hn::InterleaveLower(d, q[1], q[3]), hn::InterleaveUpper(d, q[1], q[3])};
      PLANISH_UNROLL
      for (int i = 0; i < 4; ++i) q[i] = zipped[i];
    }
  }
  PLANISH_UNROLL
  for (int k = 0; k < 4; ++k) {
    hn::StoreU(hn::ConcatLowerLower(d, v[k + 4], v[k]), d, to.row(k));
    hn::StoreU(hn::ConcatUpperUpper(d, v[k + 4], v[k]), d, to.row(k + 4));
  }
}
#endif

void pack_float_panel(const FloatWeightRows& rows, FloatRows panel) {
  int64_t done = 0;
#if PLANISH_AVX2_OR_WIDER
  if (rows.count == kPanelWidth) done = rows.depth / 8 * 8;
  with_typed_rows(rows, [&](const auto* w) HWY_ATTR {
    for (const int64_t r : {0, 8})
      for (int64_t k = 0; k < done; k += 8) transpose_8x8(w + r * rows.stride + k, rows.stride, panel.from(k, r));
  });
#endif
  pack_float_columns(rows, done, panel);
}

}  // namespace
}  // namespace planish::cpu
HWY_AFTER_NAMESPACE();
