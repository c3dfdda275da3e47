#include "backends/cpu/packed_weight.h"

#include <cmath>
#include <cstring>

#include "base/file.h"

namespace planish::cpu {
namespace {

constexpr int64_t kReleaseBytes = int64_t{8} << 20;

StripFormat strip_format(const Encoding& encoding, int64_t columns) {
  const int64_t groups = std::max<int64_t>(ceil_div(columns, kGroup), 1);
  const auto splits_groups = [](ScaleLevel level) { return level.group % kGroup != 0; };
  StripFormat format{encoding.codes, encoding.bits, std::ranges::any_of(encoding.levels(), splits_groups) ? 2 : 1};
  const auto place = [&](const std::vector<ScaleLevel>& levels, std::vector<StripFormat::Level>& placed) {
    for (const ScaleLevel& level : levels) {
      const int64_t spans = level.group ? level.group * format.spans_per_group / kGroup : UINT32_MAX;
      placed.push_back({level.dtype, static_cast<uint32_t>(spans), format.words_offset});
      format.words_offset += round_up(level.count(groups * kGroup) * kStripWidth * size_of(level.dtype), 64);
    }
  };
  place(encoding.scales, format.scales);
  place(encoding.zero_points, format.zero_points);
  place(encoding.offsets, format.offsets);
  if (encoding.codes != Encoding::Codes::fp8 && encoding.codes != Encoding::Codes::natural)
    format.raise = static_cast<float>(format.centre());
  if (encoding.codes == Encoding::Codes::iq4)
    std::ranges::transform(encoding.numbers(), format.table.begin(), [&](float x) { return x + format.raise; });
  format.bytes = format.words_offset + groups * IntegerStrip::group_bytes(encoding.bits);
  format.mean_group_bytes = format.bytes / groups;
  return format;
}

// Where each of an EncodedTensor's parts begins in a general strip.
std::vector<int64_t> part_offsets(const StripFormat& format) {
  std::vector<int64_t> offsets{format.words_offset};
  for (const auto* levels : {&format.scales, &format.zero_points, &format.offsets})
    for (const StripFormat::Level& level : *levels) offsets.push_back(level.offset);
  return offsets;
}

// Calls `body` with the part's elements as unsigned integers of their size.
template <class Body>
void with_raw_elements(const Tensor& part, const Body& body) {
  if (size_of(part.dtype()) == 1) return body(static_cast<uint8_t*>(part.data()));
  if (size_of(part.dtype()) == 2) return body(static_cast<uint16_t*>(part.data()));
  body(static_cast<uint32_t*>(part.data()));
}

// Lays rows of words side by side, as `place_of(word)[lane]`. Four by four, that takes a few shuffles.
template <class PlaceOf>
void interleave_words(const uint32_t* rows, int64_t lanes, int64_t count, const PlaceOf& place_of) {
  using Four = uint32_t __attribute__((vector_size(16)));
  const int64_t whole_lanes = lanes / 4 * 4;
  const int64_t whole_words = count / 4 * 4;
  for (int64_t lane = 0; lane < whole_lanes; lane += 4) {
    for (int64_t word = 0; word < whole_words; word += 4) {
      std::array<Four, 4> v;
      for (int i = 0; i < 4; ++i) std::memcpy(&v[i], rows + (lane + i) * count + word, sizeof(Four));
      __builtin_prefetch(rows + (lane + 4) * count + 4 * word);
      for (int round = 0; round < 2; ++round)
        v = {__builtin_shufflevector(v[0], v[2], 0, 4, 1, 5), __builtin_shufflevector(v[0], v[2], 2, 6, 3, 7),
             __builtin_shufflevector(v[1], v[3], 0, 4, 1, 5), __builtin_shufflevector(v[1], v[3], 2, 6, 3, 7)};
      for (int i = 0; i < 4; ++i) std::memcpy(place_of(word + i) + lane, &v[i], sizeof(Four));
    }
  }
  for (int64_t lane = 0; lane < lanes; ++lane)
    for (int64_t word = lane < whole_lanes ? whole_words : 0; word < count; ++word)
      place_of(word)[lane] = rows[lane * count + word];
}

bool has_fp8_nan(std::span<const uint32_t> words) {
  uint32_t carries = 0;  // only seven bits that are all set carry into the eighth
  for (const uint32_t word : words) carries |= (word & 0x7f7f7f7fU) + 0x01010101U;
  return carries & 0x80808080U;
}

bool is_scaled_bytes(const Encoding& encoding) {
  return encoding == Encoding::byte_weights() || encoding == Encoding::rows_of(Encoding::Codes::integer);
}

void flip_signs(std::span<uint32_t> words) {
  for (uint32_t& word : words) word ^= StripFormat::kSignBits;
}

int64_t strip_bytes_for(const EncodedTensor& weight) {
  if (weight.encoding().is_overlap()) return weight.codes().shape()[1] * kStripWidth;
  if (!weight.encoding().is_own()) return strip_format(weight.encoding(), weight.columns()).bytes;
  return ceil_div(weight.columns(), 2 * kGroup) * IntegerStrip::pair_bytes(weight.encoding().bits);
}

}  // namespace

bool PackedWeight::can_hold(const Encoding& encoding) {
  const auto has_loop = [](ScaleLevel level) {
    using enum DType;
    return level.group % StripFormat::kHalfGroup == 0 &&
           std::ranges::count(std::array{i8, u8, f16, bf16, f32}, level.dtype);
  };
  return encoding.is_packed() && !encoding.scales.empty() && std::ranges::all_of(encoding.levels(), has_loop) &&
         (encoding.codes != Encoding::Codes::fp8 || is_float(encoding.scales[0].dtype));
}

bool PackedWeight::takes_int8(const Encoding& encoding) {
  return can_hold(encoding) && encoding.codes != Encoding::Codes::fp8;
}

size_t PackedWeight::bytes_for(const EncodedTensor& weight) {
  return ceil_div(weight.rows(), kStripWidth) * strip_bytes_for(weight);
}

PackedWeight::PackedWeight(const EncodedTensor& weight, std::shared_ptr<std::byte> memory, ThreadPool& threads)
    : encoding_(weight.encoding()),
      is_own_(encoding_.is_own()),
      columns_(weight.columns()),
      groups_(ceil_div(columns_, kGroup)),
      format_(strip_format(encoding_, columns_)),
      strip_bytes_(strip_bytes_for(weight)),
      memory_(std::move(memory)),
      row_scales_(is_own_ ? weight.rows() : 0),
      byte_starts_(is_scaled_bytes(encoding_) ? round_up(weight.rows(), kStripWidth) * blocks() : 0),
      byte_powers_(byte_starts_.size() / kStripWidth) {
  const int64_t strips = ceil_div(weight.rows(), kStripWidth);
  const int64_t batch = ceil_div(kReleaseBytes, strip_bytes_);
  for (int64_t first = 0; first < strips; first += batch) {
    threads.for_each(std::min(batch, strips - first), [&](int64_t task, int) {
      const int64_t row = (first + task) * kStripWidth;
      const EncodedTensor rows = weight.row_range(row, std::min(kStripWidth, weight.rows() - row))->stored();
      if (is_general()) return pack_general_strip(rows, first + task);
      density() ? pack_overlap_strip(rows, first + task) : pack_integer_strip(rows, first + task);
      convert_elements(rows.parts().back().data(), DType::bf16, &row_scales_[row], DType::f32, rows.rows());
    });
    weight.release();
  }
}

void PackedWeight::pack_integer_strip(const EncodedTensor& rows, int64_t index) {
  const int bits = encoding_.bits;
  const int64_t lanes = rows.rows();
  const int8_t* scales = rows.scales(0).values<int8_t>().data();
  uint8_t* strip = start_of(index);
  std::vector<uint32_t*> places(groups_ * bits);
  for (int64_t group = 0; group < groups_; ++group) {
    auto* scales_out = reinterpret_cast<int8_t*>(strip + IntegerStrip::scales_offset(bits, group));
    auto* words_out = reinterpret_cast<uint32_t*>(strip + IntegerStrip::words_offset(bits, group));
    for (int64_t lane = 0, groups = groups_; lane < lanes; ++lane) scales_out[lane] = scales[lane * groups + group];
    for (int word = 0; word < bits; ++word) places[group * bits + word] = words_out + word * kStripWidth;
  }
  interleave_words(rows.codes().values<uint32_t>().data(), lanes, std::ssize(places),
                   [by_word = places.data()](int64_t word) { return by_word[word]; });
}

void PackedWeight::pack_overlap_strip(const EncodedTensor& rows, int64_t index) {
  using Sixteen = uint8_t __attribute__((vector_size(16)));
  const int64_t bytes = rows.codes().shape()[1];
  const uint8_t* from = rows.codes().values<uint8_t>().data();
  uint8_t* to = start_of(index);
  // Interleaving the upper half of a square of 16 with the lower, four times over, transposes it.
  const int64_t whole_lanes = rows.rows() / 16 * 16;
  const int64_t whole_bytes = bytes / 16 * 16;
  for (int64_t lane = 0; lane < whole_lanes; lane += 16) {
    for (int64_t byte = 0; byte < whole_bytes; byte += 16) {
      std::array<Sixteen, 16> square;
      for (int i = 0; i < 16; ++i) std::memcpy(&square[i], from + (lane + i) * bytes + byte, 16);
      for (int round = 0; round < 4; ++round) {
        const std::array<Sixteen, 16> v = square;
        for (int i = 0; i < 8; ++i) {
          square[2 * i] =
              __builtin_shufflevector(v[i], v[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
          square[2 * i + 1] =
              __builtin_shufflevector(v[i], v[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
      }
      for (int i = 0; i < 16; ++i) std::memcpy(to + (byte + i) * kStripWidth + lane, &square[i], 16);
    }
  }
  for (int64_t lane = 0; lane < rows.rows(); ++lane)
    for (int64_t byte = lane < whole_lanes ? whole_bytes : 0; byte < bytes; ++byte)
      to[byte * kStripWidth + lane] = from[lane * bytes + byte];
}

void PackedWeight::pack_general_strip(const EncodedTensor& rows, int64_t index) {
  const int64_t lanes = rows.rows();
  for (size_t next = 0; const int64_t offset : part_offsets(format_)) {
    const Tensor& part = rows.parts()[next++];
    with_raw_elements(part, [&]<class T>(T* from) {
      T* to = reinterpret_cast<T*>(start_of(index) + offset);
      const int64_t count = part.shape()[1];
      if constexpr (sizeof(T) == 4) {
        interleave_words(from, lanes, count, [to](int64_t word) { return to + word * kStripWidth; });
      } else {
        for (int64_t entry = 0; entry < count; ++entry, to += kStripWidth)
          for (int64_t lane = 0; lane < lanes; ++lane) to[lane] = from[lane * count + entry];
      }
    });
  }
  if (format_.has_signed_bytes())
    flip_signs({reinterpret_cast<uint32_t*>(start_of(index) + format_.words_offset),
                static_cast<size_t>(groups_ * kStepsPerGroup * kStripWidth)});
  if (!byte_starts_.empty()) sum_bytes(index, lanes);
  if (encoding_.codes != Encoding::Codes::fp8) return;
  // The kernels read a NaN code as a number, so a scale of its row carries the NaN.
  const StripFormat::Level& level = format_.scales[0];
  const int64_t row_words = groups_ * encoding_.bits;
  const float nan = NAN;
  for (int64_t lane = 0; lane < lanes; ++lane)
    if (has_fp8_nan(rows.codes().values<uint32_t>().subspan(lane * row_words, row_words)))
      convert_elements(&nan, DType::f32, start_of(index) + level.offset + lane * size_of(level.dtype), level.dtype, 1);
}

void PackedWeight::sum_bytes(int64_t index, int64_t lanes) {
  constexpr int64_t kPairs = 2 * kStripWidth;
  auto* codes = reinterpret_cast<int8_t*>(start_of(index) + format_.words_offset);
  // What pads a row or the strip may hold anything.
  for (int64_t lane = 0; lane < kStripWidth; ++lane)
    for (int64_t column = lane < lanes ? columns_ : 0; column < groups_ * kGroup; ++column)
      codes[(column / 4 * kStripWidth + lane) * 4 + column % 4] = 0;
  int largest_pair = 0;
  for (int64_t group = 0; group < groups_; ++group) {
    std::array<int32_t, kPairs> sums{};
    std::array<std::array<int32_t, kPairs>, 2> powers{};
    for (int step = 0; step < kStepsPerGroup; ++step, codes += 2 * kPairs) {
      for (int64_t pair = 0; pair < kPairs; ++pair) {
        const int8_t first = codes[2 * pair];
        const int8_t second = codes[2 * pair + 1];
        largest_pair = std::max(largest_pair, std::abs(first + second));
        sums[pair] += first + second;
        powers[2 * step / kStepsPerGroup][pair] += first * first + second * second;
      }
    }
    int32_t half = 0;
    int32_t whole = 0;
    for (int64_t pair = 0; pair < kPairs; ++pair) {
      half = std::max({half, powers[0][pair], powers[1][pair]});
      whole = std::max(whole, powers[0][pair] + powers[1][pair]);
    }
    const int64_t block = index * blocks() + group / kGroupsPerBlock;
    RunPowers& most = byte_powers_[block];
    most = {std::max(most.half_group, static_cast<float>(half)), std::max(most.group, static_cast<float>(whole))};
    for (int64_t lane = 0; lane < kStripWidth; ++lane)
      byte_starts_[block * kStripWidth + lane] -= 128 * (sums[2 * lane] + sums[2 * lane + 1]);
  }
  if (largest_pair > kLargestBytePair) has_large_pair_ = true;
}

ByteBlock PackedWeight::byte_block(int64_t strip, int64_t block) const {
  const auto* scales = reinterpret_cast<const float*>(start_of(strip));
  return {general_strip(strip, 0, 0).words(block * kGroupsPerBlock),
          scales + (encoding_.scales[0].group ? block * kStripWidth : 0),
          &byte_starts_[(strip * blocks() + block) * kStripWidth], byte_powers_[strip * blocks() + block],
          has_large_pair_};
}

void PackedWeight::decode_general_row(int64_t row, float* out) const {
  const EncodedTensor one = EncodedTensor::blank({1, columns_}, encoding_);
  for (size_t next = 0; const int64_t offset : part_offsets(format_)) {
    const Tensor& part = one.parts()[next++];
    with_raw_elements(part, [&]<class T>(T* to) {
      const T* from = reinterpret_cast<const T*>(start_of(row / kStripWidth) + offset) + row % kStripWidth;
      for (int64_t entry = 0; entry < part.size(); ++entry) to[entry] = from[entry * kStripWidth];
    });
  }
  if (format_.has_signed_bytes()) flip_signs(one.codes().values<uint32_t>());
  one.decode_row(0, out);
}

void PackedWeight::decode_row(int64_t row, float* out) const {
  if (is_general()) return decode_general_row(row, out);
  if (density()) {
    const OverlapStrip strip = overlap_strip(row / kStripWidth);
    const std::span sums(out, columns_);
    strip.code.decode(strip.data + row % kStripWidth, kStripWidth, sums);
    for (float& sum : sums) sum *= row_scales_[row];
    return;
  }
  const int bits = encoding_.bits;
  const IntegerStrip from = integer_strip(row / kStripWidth, 0, groups_);
  const int64_t lane = row % kStripWidth;
  for (int64_t first = 0; first < columns_; first += 4) {
    const int64_t group = first / kGroup;
    const uint32_t quad = code_quad(from.words(group) + lane, bits, first % kGroup / 4, kStripWidth);
    for (int i = 0; i < 4 && first + i < columns_; ++i)
      out[first + i] = static_cast<float>(code_in_quad(quad, bits, i) * from.scales(group)[lane]) * row_scales_[row];
  }
}

}  // namespace planish::cpu
