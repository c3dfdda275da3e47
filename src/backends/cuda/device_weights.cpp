#include "backends/cuda/device_weights.h"

#include "base/error.h"
#include "ir/vptq_matrix.h"

namespace planish::cuda {
namespace {

/// What is converted at a time, so that the host never holds a second copy of a large matrix.
constexpr int64_t kUploadBytes = 32 << 20;
constexpr int64_t kWeightsInTask = 1 << 16;

template <class Element>
std::span<Element> task_of(std::span<Element> all, int64_t task) {
  return all.subspan(task * kWeightsInTask).first(std::min(kWeightsInTask, std::ssize(all) - task * kWeightsInTask));
}

}  // namespace

DeviceWeights::Form DeviceWeights::form_to_multiply(const EncodedTensor& weight) {
  if (weight.encoding().is_packed()) return weight.encoding().is_vptq() ? Form::stored : Form::tiles;
  return weight.encoding().float_type() == DType::bf16 ? Form::f16 : Form::stored;
}

bool DeviceWeights::fits_f16(const Constant& weight) const {
  if (bytes_to_add(weight, Form::f16) == 0) return true;
  const std::span<const uint16_t> all = weight->codes().values<uint16_t>();
  std::vector<uint16_t> peaks(ceil_div(std::ssize(all), kWeightsInTask));
  threads_.for_each(std::ssize(peaks), [&](int64_t task, int) {
    uint16_t peak = 0;
    for (const uint16_t bits : task_of(all, task)) peak = std::max<uint16_t>(peak, bits & 0x7fff);
    peaks[task] = peak;
  });
  const auto peak = static_cast<float>(std::bit_cast<BFloat16>(std::ranges::max(peaks)));
  return peak == 0 || (peak >= 0x1p-9F && peak <= 65504);  // f16's smallest step is 2^-24
}

std::vector<size_t> DeviceWeights::part_offsets(const EncodedTensor& tensor) {
  std::vector<size_t> offsets{0};
  for (const Tensor& part : tensor.parts()) offsets.push_back(offsets.back() + round_up(part.bytes(), 16));
  return offsets;
}

VptqParts DeviceWeights::vptq_parts(const EncodedTensor& tensor, const std::byte* stored) {
  const std::vector<size_t> offsets = part_offsets(tensor);
  const auto part = [&](VptqMatrix::Part which) -> const void* { return stored + offsets[which]; };
  return {tensor.encoding().vptq,
          tensor.rows(),
          static_cast<int>(tensor.columns()),
          static_cast<const uint32_t*>(part(VptqMatrix::kIndices)),
          part(VptqMatrix::kCentroids),
          part(VptqMatrix::kResiduals),
          static_cast<const uint16_t*>(part(VptqMatrix::kOutlierIndices)),
          part(VptqMatrix::kOutlierCentroids),
          static_cast<const uint16_t*>(part(VptqMatrix::kOrder)),
          part(VptqMatrix::kScales),
          part(VptqMatrix::kOffsets)};
}

uint64_t DeviceWeights::bytes_of(const EncodedTensor& tensor, Form form) {
  return form == Form::tiles ? TileLayout::of(tensor)->bytes() : part_offsets(tensor).back();
}

uint64_t DeviceWeights::bytes_to_add(const Constant& constant, Form form) const {
  const std::lock_guard lock(mutex_);
  const ByConstant& entries = entries_[static_cast<int>(form)];
  const auto found = entries.find(constant);
  return found != entries.end() && !found->second.memory.expired() ? 0 : bytes_of(*constant, form);
}

uint64_t DeviceWeights::bytes_held() const {
  const std::lock_guard lock(mutex_);
  uint64_t bytes = 0;
  for (const ByConstant& entries : entries_)
    for (const auto& [constant, entry] : entries) bytes += entry.memory.expired() ? 0 : entry.bytes;
  return bytes;
}

std::shared_ptr<const std::byte> DeviceWeights::get(const Constant& constant, Form form) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[static_cast<int>(form)][constant];
  if (std::shared_ptr<const std::byte> held = entry.memory.lock()) return held;
  entry.bytes = bytes_of(*constant, form);
  const std::shared_ptr<std::byte> memory = gpu_.allocate(entry.bytes);
  if (form == Form::stored) upload_parts(*constant, memory.get());
  if (form == Form::f16) upload_as_f16(*constant, memory.get());
  if (form == Form::tiles) upload_tiles(*constant, memory.get());
  constant->release();
  entry.memory = memory;
  return memory;
}

void DeviceWeights::upload_parts(const EncodedTensor& tensor, std::byte* to) {
  const EncodedTensor whole = tensor.stored();
  const std::vector<size_t> offsets = part_offsets(whole);
  for (size_t index = 0; const Tensor& part : whole.parts())
    gpu_.upload(to + offsets[index++], part.data(), part.bytes());
}

void DeviceWeights::upload_as_f16(const EncodedTensor& tensor, std::byte* to) {
  const std::span<const BFloat16> all = tensor.codes().values<BFloat16>();
  std::vector<Half> halves;
  for (size_t first = 0; first < all.size(); first += halves.size()) {
    check_interrupt();
    halves.resize(std::min(all.size() - first, kUploadBytes / sizeof(Half)));
    threads_.for_each(ceil_div(std::ssize(halves), kWeightsInTask), [&](int64_t task, int) {
      const std::span<Half> some = task_of(std::span(halves), task);
      convert_elements(&all[first + task * kWeightsInTask], DType::bf16, some.data(), DType::f16, std::ssize(some));
    });
    gpu_.upload(to + first * sizeof(Half), halves.data(), halves.size() * sizeof(Half));
  }
}

void DeviceWeights::upload_tiles(const EncodedTensor& tensor, std::byte* to) {
  const TileLayout layout = *TileLayout::of(tensor);
  const std::array<int64_t, 3> words{layout.code_words(), layout.level_words(), Tiles::kOutputs};
  const int64_t batch = std::min(layout.strips, ceil_div(kUploadBytes, words[0] * sizeof(uint32_t)));
  std::vector<uint32_t> codes(batch * words[0]);
  std::vector<uint32_t> levels(batch * words[1]);
  std::vector<float> scales(batch * words[2]);
  for (int64_t first = 0; first < layout.strips; first += batch) {
    check_interrupt();
    const int64_t count = std::min(batch, layout.strips - first);
    threads_.for_each(count, [&](int64_t strip, int) {
      const int64_t row = (first + strip) * Tiles::kOutputs;
      layout.pack(tensor.row_range(row, std::min<int64_t>(Tiles::kOutputs, tensor.rows() - row))->stored(),
                  &codes[strip * words[0]], &levels[strip * words[1]], &scales[strip * words[2]]);
    });
    const std::array<const void*, 3> packed{codes.data(), levels.data(), scales.data()};
    for (int64_t part = 0, start = 0; part < 3; start += layout.strips * words[part++])
      gpu_.upload(to + sizeof(uint32_t) * (start + first * words[part]), packed[part],
                  sizeof(uint32_t) * count * words[part]);
  }
}

}  // namespace planish::cuda
