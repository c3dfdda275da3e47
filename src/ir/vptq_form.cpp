#include "ir/vptq_form.h"

#include <fmt/format.h>

#include <array>
#include <sstream>

namespace planish {

std::optional<VptqForm> VptqForm::parse(std::string_view text) {
  constexpr std::string_view kStart = "vptq";
  if (!text.starts_with(kStart)) return std::nullopt;
  std::istringstream fields{std::string(text.substr(kStart.size()))};
  std::array<int, 9> n{};
  for (int& number : n) (fields >> number).ignore();
  std::string dtype;
  fields >> dtype;
  const VptqForm form{n[0], n[1], n[2],      n[3],      n[4],
                      n[5], n[6], n[7] != 0, n[8] != 0, parse_dtype(dtype).value_or(DType::u8)};
  return form.is_sound() && form.text() == text ? std::optional(form) : std::nullopt;
}

bool VptqForm::is_sound() const {
  const auto is_codebook = [](int vector, int index_bits) {
    return vector >= 1 && vector <= kLongestVector && index_bits >= 1 && index_bits <= kMostBits;
  };
  return is_codebook(length, bits) && (residual_bits == 0 || is_codebook(length, residual_bits)) && groups >= 1 &&
         (outliers > 0 ? is_codebook(outlier_length, outlier_bits) : (outliers | outlier_length | outlier_bits) == 0) &&
         (dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16);
}

std::string VptqForm::text() const {
  return fmt::format("vptq{}:{}:{}:{}:{}:{}:{}:{:d}:{:d}:{}", length, bits, residual_bits, groups, outliers,
                     outlier_length, outlier_bits, permutes, normalizes, name_of(dtype));
}

}  // namespace planish
