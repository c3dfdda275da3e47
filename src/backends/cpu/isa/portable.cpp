// What every machine of the architecture can run: plain loops, and Highway's baseline target.

#include "backends/cpu/isa/float_kernels-inl.h"
#include "ops/quantization.h"

namespace planish::cpu {
namespace {

void encode_row(const float* x, const Int8Rows& out) {
  for (int64_t block = 0; block < out.blocks(); ++block) {
    const int64_t first = block * kGroupsPerBlock * kGroup;
    const int64_t end = std::min(out.groups * kGroup, first + kGroupsPerBlock * kGroup);
    uint32_t peak_bits = 0;  // as integers, NaNs compare above everything
    for (int64_t i = first; i < end; ++i) peak_bits = std::max(peak_bits, std::bit_cast<uint32_t>(std::abs(x[i])));
    const auto peak = std::bit_cast<float>(peak_bits);
    const bool usable = peak >= Encode::kNegligible && std::isfinite(peak);
    out.scales[block] = std::isfinite(peak) ? peak / 127 : NAN;
    for (int64_t i = first; i < end; ++i)
      out.codes[i / kGroup].codes[i % kGroup] = static_cast<int8_t>(usable ? std::lrint(x[i] * (127 / peak)) : 0);
  }
}

bool round_to_codes(const float* x, int64_t n, float factor, float scale, float zero_point, int8_t* codes) {
  bool has_nan = false;
  for (int64_t i = 0; i < n; ++i) {
    const float code = std::nearbyint(x[i] * factor / scale) + zero_point;
    has_nan |= std::isnan(code);
    codes[i] = static_cast<int8_t>(std::fmin(std::fmax(code, -127.0F), 127.0F));
  }
  return !has_nan;
}

void group_codes(const int8_t* codes, float scale, const Int8Rows& out) {
  std::fill_n(out.scales, out.blocks(), scale);
  for (int64_t group = 0; group < out.groups; ++group)
    std::copy_n(codes + group * kGroup, kGroup, out.codes[group].codes.begin());
}

void multiply_int8(const IntegerPanel& panel, const Int8Rows& x, int64_t rows, FloatRows y, std::byte*) {
  for (int64_t row = 0; row < rows; ++row) std::fill_n(y.row(row), kPanelWidth, 0.0F);
  int16_t weights[kGroupsPerBlock * kGroup][kPanelWidth];  // a code times its group's scale fits
  for (int64_t block = 0; block < x.blocks(); ++block) {
    const int64_t first = block * kGroupsPerBlock;
    const int64_t depth = std::min(kGroupsPerBlock, panel.groups - first) * kGroup;
    with_bits(panel.bits, [&](auto bits) {
      for (int64_t k = 0; k < depth; k += 4) {
        const int64_t group = first + k / kGroup;
        for (int lane = 0; lane < kPanelWidth; ++lane) {
          const uint32_t quad = code_quad(panel.words(group) + lane, bits, k % kGroup / 4, kPanelWidth);
          for (int i = 0; i < 4; ++i) weights[k + i][lane] = code_in_quad(quad, bits, i) * panel.scales(group)[lane];
        }
      }
    });
    for (int64_t row = 0; row < rows; ++row) {
      const Int8Rows in = x.from(row);
      int32_t sums[kPanelWidth] = {};
      for (int64_t k = 0; k < depth; ++k)
        for (int lane = 0; lane < kPanelWidth; ++lane)
          sums[lane] += weights[k][lane] * in.codes[first + k / kGroup].codes[k % kGroup];
      for (int lane = 0; lane < kPanelWidth; ++lane)
        y.row(row)[lane] += static_cast<float>(sums[lane]) * in.scales[block];
    }
  }
}

}  // namespace

Isa portable_isa() {
  Isa isa = float_kernels("portable");
  isa.multiply_int8 = multiply_int8;
  isa.encode_row = encode_row;
  isa.round_to_codes = round_to_codes;
  isa.group_codes = group_codes;
  return isa;
}

}  // namespace planish::cpu
