#include "quant/byte_rounder.h"

#include <cmath>

#include "base/narrow_dtypes.h"
#include "ops/quantization.h"

namespace planish {
namespace {

constexpr float kLargestByte = 127;
constexpr float kLargestPair = cpu::kLargestBytePair;

float nearest_fp8(float value) {
  return std::copysign(nearest_float(std::min(std::abs(value), Encode::kLargestFp8), 3, 0x1p-6F), value);
}

}  // namespace

ByteRounder::ByteRounder(const std::vector<int64_t>& shape, const Encoding& encoding)
    : result_(std::make_shared<EncodedTensor>(EncodedTensor::blank(shape, encoding))),
      span_(encoding.scales[0].group ? encoding.scales[0].group : INT64_MAX),
      is_fp8_(encoding.codes == Encoding::Codes::fp8) {}

void ByteRounder::start_row(int64_t row, std::span<const float> weights) {
  constexpr float kSmallestScale = 1e-30F;  // has a finite reciprocal
  const int64_t blocks = result_->scales(0).shape()[1];
  const std::span scales = result_->scales(0).values<float>().subspan(row * blocks, blocks);
  std::ranges::fill(scales, kSmallestScale);
  for (size_t i = 0; i < weights.size(); ++i) {
    float& scale = scales[i / span_];
    scale = std::max(scale, std::abs(weights[i]) / (is_fp8_ ? Encode::kLargestFp8 : kLargestByte));
    if (i % 2 && !is_fp8_) scale = std::max(scale, std::abs(weights[i - 1] / kLargestPair + weights[i] / kLargestPair));
  }
}

void ByteRounder::round_group(const GroupProblem& problem, Lanes* rounded) {
  const int64_t rows = std::min(cpu::kPanelWidth, result_->rows() - problem.first_row);
  const int64_t blocks = result_->scales(0).shape()[1];
  const int64_t group = problem.columns[0] / cpu::kGroup;
  Lanes scales;
  scales.fill(1);
  for (int64_t lane = 0; lane < rows; ++lane)
    scales[lane] =
        result_->scales(0).values<float>()[(problem.first_row + lane) * blocks + group * cpu::kGroup / span_];

  std::array<Lanes, cpu::kGroup> targets;
  std::array<Lanes, cpu::kGroup> codes{};  // by place
  std::copy_n(problem.targets, cpu::kGroup, targets.begin());
  for (int64_t step = 0; step < cpu::kGroup; ++step) {
    const int64_t place = problem.columns[step] % cpu::kGroup;
    Lanes errors;
    for (int lane = 0; lane < cpu::kPanelWidth; ++lane) {
      const float partner = codes[place ^ 1][lane];
      const float wanted = targets[step][lane] / scales[lane];
      codes[place][lane] = is_fp8_ ? nearest_fp8(wanted)
                                   : nearest_code(wanted, std::max(-kLargestByte, -kLargestPair - partner),
                                                  std::min(kLargestByte, kLargestPair - partner));
      rounded[step][lane] = codes[place][lane] * scales[lane];
      errors[lane] = problem.weights[step][lane] - rounded[step][lane];
    }
    for (int64_t later = step + 1; problem.gains && later < cpu::kGroup; ++later) {
      const float gain = problem.gains[later * problem.gain_stride + step];
      for (int lane = 0; lane < cpu::kPanelWidth; ++lane) targets[later][lane] += gain * errors[lane];
    }
  }

  const int64_t row_words = result_->codes().shape()[1];
  for (int64_t lane = 0; lane < rows; ++lane) {
    std::array<uint8_t, cpu::kGroup> raised{};
    for (int place = 0; place < cpu::kGroup; ++place)
      raised[place] =
          is_fp8_ ? encode_narrow(codes[place][lane], DType::f8e4m3fn) : static_cast<uint8_t>(codes[place][lane] + 128);
    pack_codes(raised, 8, &result_->codes().values<uint32_t>()[(problem.first_row + lane) * row_words + group * 8]);
  }
}

}  // namespace planish
