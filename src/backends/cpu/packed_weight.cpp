#include "backends/cpu/packed_weight.h"

#include <cmath>

#include "base/file.h"
#include "base/memory.h"

namespace planish::cpu {
namespace {

constexpr size_t kSlabBytes = size_t{256} << 20;
constexpr int64_t kReleaseBytes = int64_t{8} << 20;

PanelFormat panel_format(const Encoding& encoding, int64_t columns) {
  const int64_t groups = std::max<int64_t>(ceil_div(columns, kGroup), 1);
  const auto splits_groups = [](ScaleLevel level) { return level.group % kGroup != 0; };
  PanelFormat format{encoding.codes, encoding.bits, std::ranges::any_of(encoding.levels(), splits_groups) ? 2 : 1};
  const auto place = [&](const std::vector<ScaleLevel>& levels, std::vector<PanelFormat::Level>& placed) {
    for (const ScaleLevel& level : levels) {
      const int64_t spans = level.group ? level.group * format.spans_per_group / kGroup : UINT32_MAX;
      placed.push_back({level.dtype, static_cast<uint32_t>(spans), format.words_offset});
      format.words_offset += round_up(level.count(groups * kGroup) * kPanelWidth * size_of(level.dtype), 64);
    }
  };
  place(encoding.scales, format.scales);
  place(encoding.zero_points, format.zero_points);
  place(encoding.offsets, format.offsets);
  if (encoding.codes != Encoding::Codes::fp8) format.raise = -encoding.numbers()[0];
  if (encoding.codes == Encoding::Codes::iq4)
    std::ranges::transform(encoding.numbers(), format.table.begin(), [&](float x) { return x + format.raise; });
  format.bytes = format.words_offset + groups * IntegerPanel::group_bytes(encoding.bits);
  format.mean_group_bytes = format.bytes / groups;
  return format;
}

// Where each of an EncodedTensor's parts begins in a general panel.
std::vector<int64_t> part_offsets(const PanelFormat& format) {
  std::vector<int64_t> offsets{format.words_offset};
  for (const auto* levels : {&format.scales, &format.zero_points, &format.offsets})
    for (const PanelFormat::Level& level : *levels) offsets.push_back(level.offset);
  return offsets;
}

// Calls `body` with the part's elements as unsigned integers of their size.
template <class Body>
void with_raw_elements(const Tensor& part, const Body& body) {
  if (size_of(part.dtype()) == 1) return body(static_cast<uint8_t*>(part.data()));
  if (size_of(part.dtype()) == 2) return body(static_cast<uint16_t*>(part.data()));
  body(static_cast<uint32_t*>(part.data()));
}

bool has_fp8_nan(std::span<const uint32_t> words) {
  uint32_t carries = 0;  // only seven bits that are all set carry into the eighth
  for (const uint32_t word : words) carries |= (word & 0x7f7f7f7fU) + 0x01010101U;
  return carries & 0x80808080U;
}

int64_t panel_bytes_for(const EncodedTensor& weight) {
  if (!PackedWeight::takes_int8(weight.encoding())) return panel_format(weight.encoding(), weight.columns()).bytes;
  return ceil_div(weight.columns(), 2 * kGroup) * IntegerPanel::pair_bytes(weight.encoding().bits);
}

}  // namespace

bool PackedWeight::can_hold(const Encoding& encoding) {
  const auto has_loop = [](ScaleLevel level) {
    using enum DType;
    return level.group % PanelFormat::kHalfGroup == 0 &&
           std::ranges::count(std::array{i8, u8, f16, bf16, f32}, level.dtype);
  };
  return encoding.is_packed() && !encoding.scales.empty() && std::ranges::all_of(encoding.levels(), has_loop) &&
         (encoding.codes != Encoding::Codes::fp8 || is_float(encoding.scales[0].dtype));
}

bool PackedWeight::takes_int8(const Encoding& encoding) {
  const int bits = encoding.bits;
  return (bits == 4 || bits == 5 || bits == 6 || bits == 8) && encoding == Encoding::integer_weights(bits);
}

size_t PackedWeight::bytes_for(const EncodedTensor& weight) {
  return ceil_div(weight.rows(), kPanelWidth) * panel_bytes_for(weight);
}

PackedWeight::PackedWeight(const EncodedTensor& weight, std::shared_ptr<std::byte> memory, ThreadPool& threads)
    : encoding_(weight.encoding()),
      takes_int8_(takes_int8(encoding_)),
      columns_(weight.columns()),
      groups_(ceil_div(columns_, kGroup)),
      format_(panel_format(encoding_, columns_)),
      panel_bytes_(panel_bytes_for(weight)),
      memory_(std::move(memory)),
      row_scales_(takes_int8_ ? weight.rows() : 0) {
  const int64_t panels = ceil_div(weight.rows(), kPanelWidth);
  const int64_t batch = ceil_div(kReleaseBytes, panel_bytes_);
  for (int64_t first = 0; first < panels; first += batch) {
    threads.for_each(std::min(batch, panels - first), [&](int64_t task, int) {
      const int64_t row = (first + task) * kPanelWidth;
      const EncodedTensor rows = weight.row_range(row, std::min(kPanelWidth, weight.rows() - row))->stored();
      takes_int8_ ? pack_integer_panel(rows, first + task) : pack_general_panel(rows, first + task);
    });
    weight.release();
  }
}

void PackedWeight::pack_integer_panel(const EncodedTensor& rows, int64_t index) {
  const int bits = encoding_.bits;
  const int64_t lanes = rows.rows();
  const int64_t row_words = groups_ * bits;
  const uint32_t* words = rows.codes().values<uint32_t>().data();
  const int8_t* scales = rows.scales(0).values<int8_t>().data();
  uint8_t* panel = start_of(index);
  for (int64_t group = 0; group < groups_; ++group) {
    auto* scales_out = reinterpret_cast<int8_t*>(panel + IntegerPanel::scales_offset(bits, group));
    auto* words_out = reinterpret_cast<uint32_t*>(panel + IntegerPanel::words_offset(bits, group));
    for (int64_t lane = 0; lane < lanes; ++lane) scales_out[lane] = scales[lane * groups_ + group];
    for (int64_t word = group * bits, end = word + bits; word < end; ++word, words_out += kPanelWidth)
      for (int64_t lane = 0; lane < lanes; ++lane) words_out[lane] = words[lane * row_words + word];
  }
  convert_elements(rows.scales(1).data(), DType::bf16, &row_scales_[index * kPanelWidth], DType::f32, lanes);
}

void PackedWeight::pack_general_panel(const EncodedTensor& rows, int64_t index) {
  const int64_t lanes = rows.rows();
  for (size_t next = 0; const int64_t offset : part_offsets(format_)) {
    const Tensor& part = rows.parts()[next++];
    with_raw_elements(part, [&]<class T>(T* from) {
      T* to = reinterpret_cast<T*>(start_of(index) + offset);
      for (int64_t entry = 0, count = part.shape()[1]; entry < count; ++entry, to += kPanelWidth)
        for (int64_t lane = 0; lane < lanes; ++lane) to[lane] = from[lane * count + entry];
    });
  }
  if (encoding_.codes != Encoding::Codes::fp8) return;
  // The kernels read a NaN code as a number, so a scale of its row carries the NaN.
  const PanelFormat::Level& level = format_.scales[0];
  const int64_t row_words = groups_ * encoding_.bits;
  const float nan = NAN;
  for (int64_t lane = 0; lane < lanes; ++lane)
    if (has_fp8_nan(rows.codes().values<uint32_t>().subspan(lane * row_words, row_words)))
      convert_elements(&nan, DType::f32, start_of(index) + level.offset + lane * size_of(level.dtype), level.dtype, 1);
}

void PackedWeight::decode_general_row(int64_t row, float* out) const {
  const EncodedTensor one = EncodedTensor::blank({1, columns_}, encoding_);
  for (size_t next = 0; const int64_t offset : part_offsets(format_)) {
    const Tensor& part = one.parts()[next++];
    with_raw_elements(part, [&]<class T>(T* to) {
      const T* from = reinterpret_cast<const T*>(start_of(row / kPanelWidth) + offset) + row % kPanelWidth;
      for (int64_t entry = 0; entry < part.size(); ++entry) to[entry] = from[entry * kPanelWidth];
    });
  }
  one.decode_row(0, out);
}

void PackedWeight::decode_row(int64_t row, float* out) const {
  if (is_general()) return decode_general_row(row, out);
  const int bits = encoding_.bits;
  const IntegerPanel from = panel(row / kPanelWidth);
  const int64_t lane = row % kPanelWidth;
  for (int64_t first = 0; first < columns_; first += 4) {
    const int64_t group = first / kGroup;
    const uint32_t quad = code_quad(from.words(group) + lane, bits, first % kGroup / 4, kPanelWidth);
    for (int i = 0; i < 4 && first + i < columns_; ++i)
      out[first + i] = static_cast<float>(code_in_quad(quad, bits, i) * from.scales(group)[lane]) * row_scales_[row];
  }
}

std::shared_ptr<const PackedWeight> PackedWeights::get(const Constant& weight) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const PackedWeight> packed = packed_[weight].lock();
  if (!packed)
    packed_[weight] = packed =
        std::make_shared<PackedWeight>(*weight, take_memory(PackedWeight::bytes_for(*weight)), threads_);
  return packed;
}

std::shared_ptr<std::byte> PackedWeights::take_memory(size_t bytes) {
  if (bytes > kSlabBytes / 4) return allocate(bytes);
  std::shared_ptr<std::byte> slab = slab_.lock();
  if (!slab || slab_used_ + bytes > kSlabBytes) {
    slab_ = slab = allocate(kSlabBytes);
    slab_used_ = 0;
  }
  std::byte* start = slab.get() + slab_used_;
  slab_used_ += round_up(bytes, 64);
  return {slab, start};
}

}  // namespace planish::cpu
