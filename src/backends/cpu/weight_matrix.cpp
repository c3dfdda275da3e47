#include "backends/cpu/weight_matrix.h"

#include <numeric>

#include "backends/cpu/isa/lookahead.h"

namespace planish::cpu {
namespace {

// With float activations, up to this many rows read encoded weights directly, and more share an expanded strip.
constexpr int64_t kDirectRows = 2;
// Up to this many rows are bound by memory. They read the weights as one stream.
constexpr int64_t kStreamingRows = 16;
// A piece of a float strip stays in the first-level cache, and the activations that several strips share in the second.
constexpr int64_t kFloatPieceDepth = 128;
constexpr int64_t kSharedActivationBytes = 384 << 10;

bool holds_vptq(const Value& weight) { return weight.constant && weight.type.encoding.is_vptq(); }

bool holds_packed_codes(const Value& weight) {
  return weight.constant && weight.type.encoding.is_packed() && !holds_vptq(weight);
}

std::shared_ptr<const FloatStrips> float_strips_of(const Value& weight, PackedWeights& weights) {
  if (!weight.constant || !weight.type.encoding.is_plain() || weight.type.dtype != DType::f32) return nullptr;
  return weight.type.rank() > 2 ? weights.floats(weight.constant) : weights.floats_if_room(weight.constant);
}

}  // namespace

ProductTasks::ProductTasks(int64_t rows, int64_t strips, int threads) {
  constexpr int64_t kTasksPerThread = 6;
  constexpr int64_t kRowMultiple = 24;
  const int64_t wanted = threads == 1 ? 1 : kTasksPerThread * threads;
  width_each = std::clamp(strips / wanted * kStripWidth, kStripWidth, WeightMatrix::kMaxWidth);
  rows_each = std::min(rows, round_up(ceil_div(rows, ceil_div(2 * int64_t{threads}, strips)), kRowMultiple));
}

bool WeightMatrix::can_hold(const Value& weight) {
  return !holds_packed_codes(weight) || PackedWeight::can_hold(weight.type.encoding);
}

bool WeightMatrix::takes_int8(const Value& weight, bool scales_by_group) {
  return weight.constant && PackedWeight::takes_int8(weight.type.encoding) &&
         !(scales_by_group && weight.type.encoding.is_own());
}

WeightMatrix::WeightMatrix(const Value& weight, const KernelContext& context)
    : isa_(context.isa),
      outputs_(*weight.shape()[0].known()),
      depth_(*product({weight.shape().begin() + 1, weight.shape().end()}).known()),
      code_name_(weight.constant ? weight.type.encoding.code_name() : std::string(name_of(weight.type.dtype))),
      bytes_(static_cast<double>(weight.constant ? weight.constant->bytes()
                                                 : outputs_ * depth_ * size_of(weight.type.dtype))),
      packed_(holds_packed_codes(weight) ? context.weights.get(weight.constant) : nullptr),
      floats_(float_strips_of(weight, context.weights)),
      vptq_(holds_vptq(weight) ? context.weights.vptq(weight.constant) : nullptr) {}

BlockForm WeightMatrix::block_form(bool scales_by_group, bool has_lowest_code) const {
  const bool is_slow = isa_.integers.saturates_pairs && packed_->has_large_pair();
  if (!scales_by_group && packed_->has_byte_blocks() && (has_lowest_code || !is_slow)) return BlockForm::bytes;
  return packed_->format().is_symmetric() ? BlockForm::starts : BlockForm::general;
}

std::vector<float> WeightMatrix::row_sums() const {
  std::vector<float> sums(outputs_);
  std::vector<float> row(depth_);
  for (int64_t output = 0; output < outputs_; ++output) {
    packed_->decode_row(output, row.data());
    sums[output] = static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0));
  }
  return sums;
}

Work WeightMatrix::work(int64_t rows, bool is_int8) const {
  const double operations = 2 * static_cast<double>(rows) * static_cast<double>(outputs_ * depth_);
  return {is_int8 ? 0 : operations, is_int8 ? operations : 0, bytes_};
}

void WeightMatrix::multiply(const StagedRows& x, const TensorView& weight, int64_t first, int64_t width, Finish finish,
                            FloatRows out, float* scratch) const {
  if (finish.activation == ActivationKind::relu && finish.bounds == Bounds{}) {
    finish.activation = ActivationKind::identity;
    finish.bounds.lowest = 0;
  }
  const bool is_linear = finish.activation == ActivationKind::identity && !finish.gates.data;
  if (is_linear && finish.bounds == Bounds{} && !finish.before.data) std::swap(finish.before, finish.after);
  const FloatRows sums{scratch + kExpandedDepth * kStripWidth, round_up(width, kStripWidth) + kPanelWidth};
  const bool ends_in_tiles =
      is_linear && !finish.after.data && (floats_ || (x.codes.data && x.codes.form == BlockForm::bytes));
  const int64_t ended = ends_in_tiles ? width / kStripWidth * kStripWidth : 0;
  if (x.codes.data)
    multiply_int8(x, width, {first, sums, ended, finish, out});
  else if (floats_)
    multiply_strips(x, width, {first, sums, ended, finish, out});
  else if (x.all_rows <= kDirectRows && !density())
    multiply_directly(x, weight, first, width, sums);
  else
    multiply_expanded(x, weight, first, width, sums, scratch);
  if (packed_ && packed_->row_scales()) finish.scales = packed_->row_scales() + first;
  if (ended < width) isa_.finish(sums.from(0, ended), x.rows, width - ended, finish.from(0, ended), out.from(0, ended));
}

StripResult WeightMatrix::result_of(const Piece& piece, const Targets& to) const {
  const int64_t column = piece.strip * kStripWidth - to.first;
  const FloatRows sums = to.sums.from(0, column);
  const bool ends = column < to.ended;
  const ConstRows start =
      piece.first > 0 ? ConstRows(sums) : ConstRows{ends ? to.finish.bias : nullptr}.from(0, column);
  StripResult result{.c = sums, .start = start, .width = std::min(kStripWidth, outputs_ - piece.strip * kStripWidth)};
  if (piece.end < depth_) return result;
  if (ends) result = {to.out.from(0, column), start, to.finish.before.from(0, column), to.finish.bounds};
  // Tiles that end their sums look to the next strip, and others to where finish() will go.
  if (const int64_t soon = column + (ends ? kStripWidth : 0); to.first + soon < outputs_)
    result.soon = {to.out.from(0, soon), to.finish.before.from(0, soon)};
  return result;
}

// Calls `body(piece, next piece)`. All the strips go through a stretch of depth before any takes the next.
template <class Body>
void WeightMatrix::for_pieces(int64_t first, int64_t width, int64_t piece_depth, int64_t bytes_per_input,
                              const Body& body) const {
  const int64_t pieces = ceil_div(depth_, piece_depth);
  const int64_t stretches = ceil_div(depth_ * bytes_per_input, kSharedActivationBytes);
  const int64_t stretch = ceil_div(pieces, std::max<int64_t>(stretches, 1)) * piece_depth;
  const int64_t first_strip = first / kStripWidth;
  const int64_t end_strip = ceil_div(first + width, kStripWidth);
  const auto piece_at = [&](int64_t strip, int64_t start) {
    return Piece{std::min(strip, strips() - 1), start, std::min(depth_, start + piece_depth)};
  };
  for (int64_t low = 0; low < depth_; low += stretch) {
    const int64_t high = std::min(depth_, low + stretch);
    for (int64_t strip = first_strip; strip < end_strip; ++strip) {
      const Piece after = strip + 1 < end_strip ? piece_at(strip + 1, low)
                          : high < depth_       ? piece_at(first_strip, high)
                                                : piece_at(end_strip, 0);
      for (int64_t start = low; start < high; start += piece_depth)
        body(piece_at(strip, start), start + piece_depth < high ? piece_at(strip, start + piece_depth) : after);
    }
  }
}

Lookahead WeightMatrix::codes_of(const Piece& piece) const {
  const int64_t first = piece.first / kGroup;
  const int64_t count = ceil_div(piece.end, kGroup) - first;
  const int bits = packed_->format().bits;
  if (density())
    return {packed_->overlap_strip(piece.strip).line_of_group(first),
            OverlapStrip::lines_in(density(), count) * kStripWidth};
  if (!packed_->is_general())
    return {packed_->integer_strip(piece.strip, first, first).data, IntegerStrip::pair_bytes(bits) * count / 2};
  return {reinterpret_cast<const uint8_t*>(packed_->general_strip(piece.strip, 0, 0).words(first)),
          IntegerStrip::group_bytes(bits) * count};
}

void WeightMatrix::multiply_int8(const StagedRows& x, int64_t width, const Targets& to) const {
  if (x.tables) {
    for (int64_t column = 0; column < width; column += kStripWidth)
      for (int64_t row = 0; row < x.rows; ++row)
        isa_.integers.look_up_overlap_strip(packed_->overlap_strip((to.first + column) / kStripWidth), groups(),
                                            x.tables + row * blocks(), to.sums.row(row) + column);
    return;
  }
  if (x.rows == 1 && !packed_->is_general() && !density()) {
    for (int64_t column = 0; column < width; column += kStripWidth)
      isa_.integers.stream_integer_strip(
          x.codes, packed_->integer_strip((to.first + column) / kStripWidth, 0, groups()), to.sums.data + column);
    return;
  }
  const bool streams = x.rows <= kStreamingRows;
  const int64_t bytes_per_input = streams ? 0 : x.rows * int64_t{sizeof(ActivationBlock)} / kBlock;
  for_pieces(to.first, width, kBlock, bytes_per_input, [&](const Piece& piece, const Piece& next) {
    const int64_t block = piece.first / kBlock;
    Int8Product product{&x.codes.at(0, block),   x.codes.zero_point,   x.rows,
                        piece.end - piece.first, result_of(piece, to), codes_of(streams ? piece : next)};
    if (streams) product.ahead.data += kStreamBytesAhead;
    if (density())
      multiply_overlap(product, piece);
    else if (!packed_->is_general())
      isa_.integers.multiply_integer_block(product,
                                           packed_->integer_strip(piece.strip, piece.first / kGroup, groups()));
    else if (x.codes.form == BlockForm::bytes)
      isa_.integers.multiply_byte_block(product, packed_->byte_block(piece.strip, block));
    else
      multiply_general(product, piece);
  });
}

void WeightMatrix::expand_overlap(const Piece& piece, ExpandedBlock& block) const {
  isa_.integers.expand_overlap_block(packed_->overlap_strip(piece.strip), piece.first / kGroup,
                                     ceil_div(piece.end - piece.first, kGroup), block);
}

void WeightMatrix::multiply_overlap(const Int8Product& product, const Piece& piece) const {
  ExpandedBlock block;
  expand_overlap(piece, block);
  isa_.integers.multiply_expanded_block(product, block);
}

void WeightMatrix::multiply_general(const Int8Product& product, const Piece& piece) const {
  const int64_t first = piece.first / kGroup;
  const GeneralStrip block = packed_->general_strip(piece.strip, first, first + product.groups());
  const StripFormat& format = block.format;
  // A strip starts with its levels. Each block asks for its share of the next strip's.
  const int64_t share = ceil_div(format.words_offset, blocks());
  Fetcher({block.data + format.bytes + piece.first / kBlock * share, share}, 1).turn();

  Spans spans;
  isa_.find_spans(block, static_cast<float>(format.centre()), !format.is_symmetric(), spans);
  isa_.integers.multiply_general_block(product, block, spans);
  if (format.is_symmetric()) return;
  isa_.multiply_panel({.a = product.x->half_sums.data(),
                       .a_row = sizeof(ActivationBlock) / sizeof(float),
                       .b = spans.intercepts[0],
                       .rows = product.rows,
                       .depth = 2 * product.groups(),
                       .c = product.to.c,
                       .accumulate = true,
                       .b_step = kStripWidth,
                       .panels = kStripWidth / kPanelWidth});
}

void WeightMatrix::multiply_strips(const StagedRows& x, int64_t width, const Targets& to) const {
  for_pieces(to.first, width, kFloatPieceDepth, x.rows * int64_t{sizeof(float)},
             [&](const Piece& piece, const Piece& next) {
               isa_.multiply_strip({.a = x.floats.from(0, piece.first),
                                    .b = floats_->strip(piece.strip, piece.first),
                                    .rows = x.rows,
                                    .depth = piece.end - piece.first,
                                    .to = result_of(piece, to),
                                    .ahead = {reinterpret_cast<const uint8_t*>(floats_->strip(next.strip, next.first)),
                                              (next.end - next.first) * kStripWidth * int64_t{sizeof(float)}}});
             });
}

FloatWeightRows WeightMatrix::float_rows(const TensorView& weight, int64_t output, int64_t start, int64_t depth) const {
  return {weight.as<std::byte>() + (output * depth_ + start) * size_of(weight.dtype), weight.dtype,
          std::min(kPanelWidth, outputs_ - output), depth_, depth};
}

void WeightMatrix::multiply_directly(const StagedRows& x, const TensorView& weight, int64_t first, int64_t width,
                                     FloatRows sums) const {
  for (int64_t row = 0; vptq_ && row < x.rows; ++row) vptq_->multiply(x.floats.row(row), first, width, sums.row(row));
  for (int64_t column = 0; !vptq_ && column < width; column += packed_ ? kStripWidth : kPanelWidth) {
    const int64_t strip = (first + column) / kStripWidth;
    for (int64_t row = 0; row < x.rows; ++row) {
      float* y = sums.row(row) + column;
      if (!packed_)
        isa_.dot_float_rows(float_rows(weight, first + column, 0, depth_), x.floats.row(row), y);
      else if (packed_->is_general())
        isa_.dot_general_strip(packed_->general_strip(strip, 0, groups()), x.floats.row(row), y);
      else
        isa_.dot_integer_strip(packed_->integer_strip(strip, 0, groups()), x.floats.row(row), y);
    }
  }
}

void WeightMatrix::multiply_expanded(const StagedRows& x, const TensorView& weight, int64_t first, int64_t width,
                                     FloatRows sums, float* strip) const {
  for_pieces(first, width, kExpandedDepth, x.rows * int64_t{sizeof(float)}, [&](const Piece& piece, const Piece& next) {
    const int64_t output = piece.strip * kStripWidth;
    const int64_t depth = piece.end - piece.first;
    const int64_t end_group = ceil_div(piece.end, kGroup);
    if (vptq_) {
      vptq_->expand(output, piece.first, piece.end, strip);
    } else if (!packed_) {
      for (int64_t lane = 0; lane < kStripWidth; lane += kPanelWidth)
        isa_.pack_float_panel(float_rows(weight, std::min(output + lane, outputs_), piece.first, depth),
                              {strip + lane, kStripWidth});
    } else if (density()) {
      ExpandedBlock block;
      expand_overlap(piece, block);
      isa_.widen_expanded_block(block, ceil_div(depth, kGroup), strip);
    } else if (packed_->is_general()) {
      isa_.expand_general_strip(packed_->general_strip(piece.strip, piece.first / kGroup, end_group), strip);
    } else {
      isa_.expand_integer_strip(packed_->integer_strip(piece.strip, piece.first / kGroup, end_group), strip);
    }
    isa_.multiply_strip({.a = x.floats.from(0, piece.first),
                         .b = strip,
                         .rows = x.rows,
                         .depth = depth,
                         .to = result_of(piece, {first, sums}),
                         .ahead = packed_ ? codes_of(next) : Lookahead{}});
  });
}

}  // namespace planish::cpu
