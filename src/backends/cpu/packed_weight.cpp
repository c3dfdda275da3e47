#include "backends/cpu/packed_weight.h"

#include "base/file.h"
#include "base/memory.h"

namespace planish::cpu {
namespace {

constexpr size_t kSlabBytes = size_t{256} << 20;
constexpr int64_t kReleaseBytes = int64_t{8} << 20;

int64_t panel_bytes_for(const EncodedTensor& weight) {
  return ceil_div(weight.columns(), 2 * kGroup) * IntegerPanel::pair_bytes(weight.encoding().bits);
}

}  // namespace

bool PackedWeight::can_hold(const Encoding& encoding) {
  const int bits = encoding.bits;
  return (bits == 4 || bits == 5 || bits == 6 || bits == 8) && encoding == Encoding::integer_weights(bits);
}

size_t PackedWeight::bytes_for(const EncodedTensor& weight) {
  return ceil_div(weight.rows(), kPanelWidth) * panel_bytes_for(weight);
}

PackedWeight::PackedWeight(const EncodedTensor& weight, std::shared_ptr<std::byte> memory, ThreadPool& threads)
    : bits_(weight.encoding().bits),
      columns_(weight.columns()),
      groups_(ceil_div(columns_, kGroup)),
      panel_bytes_(panel_bytes_for(weight)),
      memory_(std::move(memory)),
      row_scales_(converted(weight.scales(1), DType::f32)) {
  const int64_t panels = ceil_div(weight.rows(), kPanelWidth);
  const int64_t batch = ceil_div(kReleaseBytes, panel_bytes_);
  for (int64_t first = 0; first < panels; first += batch) {
    threads.for_each(std::min(batch, panels - first), [&](int64_t index, int) { pack_panel(weight, first + index); });
    weight.release();
  }
}

void PackedWeight::pack_panel(const EncodedTensor& weight, int64_t index) {
  const int64_t first_row = index * kPanelWidth;
  const int64_t lanes = std::min(kPanelWidth, weight.rows() - first_row);
  const int64_t row_words = groups_ * bits_;
  const uint32_t* words = weight.codes().values<uint32_t>().data() + first_row * row_words;
  const int8_t* scales = weight.scales(0).values<int8_t>().data() + first_row * groups_;
  std::byte* panel = memory_.get() + index * panel_bytes_;
  for (int64_t group = 0; group < groups_; ++group) {
    auto* scales_out = reinterpret_cast<int8_t*>(panel + IntegerPanel::scales_offset(bits_, group));
    auto* words_out = reinterpret_cast<uint32_t*>(panel + IntegerPanel::words_offset(bits_, group));
    for (int64_t lane = 0; lane < lanes; ++lane) scales_out[lane] = scales[lane * groups_ + group];
    for (int64_t word = group * bits_, end = word + bits_; word < end; ++word, words_out += kPanelWidth)
      for (int64_t lane = 0; lane < lanes; ++lane) words_out[lane] = words[lane * row_words + word];
  }
}

void PackedWeight::decode_row(int64_t row, float* out) const {
  const IntegerPanel from = panel(row / kPanelWidth);
  const int64_t lane = row % kPanelWidth;
  for (int64_t first = 0; first < columns_; first += 4) {
    const int64_t group = first / kGroup;
    const uint32_t quad = code_quad(from.words(group) + lane, bits_, first % kGroup / 4, kPanelWidth);
    for (int i = 0; i < 4 && first + i < columns_; ++i)
      out[first + i] = static_cast<float>(code_in_quad(quad, bits_, i) * from.scales(group)[lane]) * row_scales()[row];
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
