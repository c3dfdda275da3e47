#include "backends/cuda/tile_packing.h"

#include <cmath>
#include <cstring>

#include "ir/code_packing.h"
#include "ir/overlap_code.h"

namespace planish::cuda {
namespace {

/// Where an output of a strip stands among the 32 words of a tile's span.
int64_t place_of(int64_t row) { return row % 8 * 4 + row / 8; }

bool has_byte_scales(const Encoding& encoding) {
  return encoding.is_scaled_integers() && encoding.scales.size() == 2 &&
         encoding.scales[0] == ScaleLevel{DType::i8, Encoding::kWeightGroup} && encoding.scales[1].group == 0;
}

std::vector<float> entries_of(const Tensor& level, int64_t row) {
  std::vector<float> entries(TensorView(level).columns());
  const size_t first = row * entries.size() * size_of(level.dtype());
  convert_elements(static_cast<const std::byte*>(level.data()) + first, level.dtype(), entries.data(), DType::f32,
                   std::ssize(entries));
  return entries;
}

/// For each span of a row, the product of the levels that start at part `first`.
std::vector<float> product_by_span(const EncodedTensor& rows, int64_t row, std::span<const ScaleLevel> levels,
                                   size_t first, int64_t span, float if_none) {
  std::vector<float> products(ceil_div(rows.columns(), span), levels.empty() ? if_none : 1);
  for (const ScaleLevel& level : levels) {
    const std::vector<float> entries = entries_of(rows.scales(first++), row);
    for (int64_t index = 0; float& product : products)
      product *= entries[level.group ? index++ * span / level.group : 0];
  }
  return products;
}

}  // namespace

const Constant& overlap_words(int density) {
  static const auto all = [] {
    std::array<Constant, OverlapCode::kDensest + 1> by_density;
    for (int each = OverlapCode::kSparsest; each <= OverlapCode::kDensest; ++each) {
      const OverlapCode& code = OverlapCode::of(each);
      const Tensor words(DType::u32, {each, 2, OverlapCode::kEntries, 2});
      for (int phase = 0; phase < each; ++phase)
        for (int entry = 0; entry < OverlapCode::kEntries; ++entry)
          for (int column = code.start(phase); const int8_t tap : code.book(phase)[entry]) {
            words.values<uint32_t>()[((2 * phase + column / 8) * OverlapCode::kEntries + entry) * 2 + column / 4 % 2] +=
                static_cast<uint32_t>(int{tap}) << column % 4 * 8;
            ++column;
          }
      by_density.at(each) = make_constant(words);
    }
    return by_density;
  }();
  return all.at(density);
}

std::optional<TileLayout> TileLayout::of(const EncodedTensor& weight) {
  using enum Encoding::Codes;
  const Encoding& encoding = weight.encoding();
  if (!encoding.is_packed() || encoding.is_vptq() || weight.shape().size() != 2 || weight.size() == 0)
    return std::nullopt;
  int64_t span = Tiles::kInputs;
  bool is_grouped = false;
  for (const ScaleLevel& level : encoding.levels()) {
    if (level.count(weight.columns()) == 1) continue;
    is_grouped = true;
    span = std::min(span, level.group & -level.group);
  }
  if (span < 16) return std::nullopt;

  TileLayout layout;
  layout.format.codes = encoding.codes == iq4   ? Tiles::Codes::table
                        : encoding.codes == fp8 ? Tiles::Codes::fp8
                                                : Tiles::Codes::integer;
  layout.format.bits = encoding.bits == 1 || encoding.bits == 7 ? encoding.bits + 1 : encoding.bits;
  layout.format.spans = has_byte_scales(encoding) ? 0 : span == Tiles::kInputs ? 1 : span == 16 ? 8 : 4;
  for (int code = 0; encoding.codes == iq4 && code < 16; ++code)
    layout.format.table[code / 4] |= static_cast<uint32_t>(encoding.numbers()[code] + 128) << code % 4 * 8;
  layout.strips = ceil_div(weight.rows(), Tiles::kOutputs);
  layout.steps = ceil_div(weight.columns(), Tiles::kInputs);
  layout.has_bare_codes = !is_grouped && layout.format.spans == 1 && encoding.codes != natural &&
                          encoding.zero_points.empty() && encoding.offsets.empty();
  if (encoding.is_overlap())
    layout.format = {
        .codes = Tiles::Codes::overlap, .bits = (encoding.density + 1) / 2, .spans = 1, .density = encoding.density};
  return layout;
}

float TileLayout::pack_nibbles(const EncodedTensor& rows, int64_t row, uint32_t* words, uint32_t* levels) const {
  const int64_t bytes = rows.codes().shape()[1];
  const int64_t pack_bytes = OverlapCode::bytes_in_row(format.density, kCodesPerPack);
  const uint8_t* from = rows.codes().values<uint8_t>().data() + row * bytes;
  for (int64_t pack = 0; pack < bytes / pack_bytes; ++pack) {
    std::array<uint32_t, OverlapCode::kDensest / 2> own{};
    std::memcpy(own.data(), from + pack * pack_bytes, pack_bytes);
    const int64_t lane = row % 8 * 4 + pack % 4;
    for (int word = 0; word < format.bits; ++word)
      words[((pack / 4 * format.bits + word) * 32 + lane) * 4 + row / 8] = own.at(word);
  }
  for (int64_t step = 1; step < steps; ++step) {
    const int64_t first = (step * Tiles::kInputs / OverlapCode::kPeriod - 1) * format.density;
    uint32_t& before = levels[step * Tiles::kOutputs + place_of(row)] = 1;
    for (int phase = 1; phase < format.density; ++phase)
      before |= static_cast<uint32_t>(OverlapCode::nibble(from, first + phase)) << 4 * phase;
  }
  return entries_of(rows.scales(0), row)[0];
}

bool TileLayout::pack_codes_of(const EncodedTensor& rows, int64_t row, uint32_t* words) const {
  const bool is_fp8 = format.codes == Tiles::Codes::fp8;
  const int middle = 1 << (format.bits - 1);
  std::vector<uint8_t> codes(steps * Tiles::kInputs, is_fp8 ? 0 : middle);
  rows.read_codes(row, codes.data());
  if (rows.encoding().bits < format.bits)
    for (uint8_t& code : std::span(codes).first(rows.columns())) code += middle / 2;

  std::vector<uint8_t> by_lane(codes.size());
  for (size_t chunk = 0; chunk < codes.size() / 8; ++chunk)
    std::memcpy(&by_lane[8 * (chunk / 16 * 16 + chunk % 4 * 4 + chunk % 16 / 4)], &codes[8 * chunk], 8);
  std::vector<uint32_t> packs(steps * 4 * format.bits);
  pack_codes(by_lane, format.bits, packs.data());
  for (int64_t pack = 0; pack < 4 * steps; ++pack) {
    const int64_t lane = row % 8 * 4 + pack % 4;
    for (int word = 0; word < format.bits; ++word)
      words[((pack / 4 * format.bits + word) * 32 + lane) * 4 + row / 8] = packs[pack * format.bits + word];
  }
  return !is_fp8 || std::ranges::none_of(codes, [](uint8_t code) { return (code & 0x7f) == 0x7f; });
}

float TileLayout::pack_byte_scales(const EncodedTensor& rows, int64_t row, uint32_t* words) const {
  const int64_t groups = TensorView(rows.scales(0)).columns();
  const uint8_t* scales = rows.scales(0).values<uint8_t>().data() + row * groups;
  for (int64_t group = 0; group < 4 * steps; ++group)
    words[group / 4 * Tiles::kOutputs + place_of(row)] |= ((group < groups ? scales[group] : 0) ^ 128U)
                                                          << group % 4 * 8;
  return entries_of(rows.scales(1), row)[0];
}

// Kernels take the middle off natural codes as off signed ones, so the offset puts it back.
float TileLayout::pack_pairs(const EncodedTensor& rows, int64_t row, uint32_t* words) const {
  constexpr float kLargestCode = 128;
  const Encoding& encoding = rows.encoding();
  const int64_t span = Tiles::kInputs / format.spans;
  const size_t first_offset = encoding.scales.size() + encoding.zero_points.size();
  const std::vector<float> scales = product_by_span(rows, row, encoding.scales, 0, span, 1);
  const std::vector<float> zeros = product_by_span(rows, row, encoding.zero_points, encoding.scales.size(), span, 0);
  std::vector<float> offsets = product_by_span(rows, row, encoding.offsets, first_offset, span, 0);
  const float middle = encoding.codes == Encoding::Codes::natural ? static_cast<float>(1 << (encoding.bits - 1)) : 0;

  float unit = 0;
  for (size_t index = 0; index < scales.size(); ++index) {
    offsets[index] += (middle - zeros[index]) * scales[index];
    if (!std::isfinite(scales[index]) || !std::isfinite(offsets[index])) return NAN;
    for (const float size : {scales[index], offsets[index] / kLargestCode})
      if (std::abs(size) > std::abs(unit)) unit = size;
  }
  const float code_unit = format.codes == Tiles::Codes::fp8 ? kFp8OverF16 : 1;
  for (size_t index = 0; unit != 0 && index < scales.size(); ++index)
    words[index * Tiles::kOutputs + place_of(row)] =
        Half(scales[index] / unit * code_unit).bits | uint32_t{Half(offsets[index] / unit).bits} << 16;
  return unit;
}

void TileLayout::pack(const EncodedTensor& rows, uint32_t* codes, uint32_t* levels, float* scales) const {
  std::fill_n(codes, code_words(), 0);
  std::fill_n(levels, level_words(), 0);
  std::fill_n(scales, Tiles::kOutputs, 0);
  for (int64_t row = 0; row < rows.rows(); ++row) {
    if (format.density) {
      scales[row] = pack_nibbles(rows, row, codes, levels);
      continue;
    }
    scales[row] = format.spans ? pack_pairs(rows, row, levels) : pack_byte_scales(rows, row, levels);
    if (!pack_codes_of(rows, row, codes)) scales[row] = NAN;
  }
}

}  // namespace planish::cuda
