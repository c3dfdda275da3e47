#include "ir/encoding.h"

#include <array>
#include <numeric>
#include <sstream>

#include "base/error.h"
#include "base/narrow_dtypes.h"
#include "ir/overlap_code.h"

namespace planish {
namespace {

// Only activations take more than 8.
constexpr int kMostCodeBits = 16;
constexpr int kBelowZero = 1 << (kMostCodeBits - 1);

// Plain if there are none of that name.
Encoding packed_codes_named(std::string_view name) {
  using enum Encoding::Codes;
  std::vector<Encoding> all{{iq4, 4}, {fp8, 8}};
  for (int bits = 1; bits <= kMostCodeBits; ++bits) all.insert(all.end(), {{integer, bits}, {natural, bits}});
  for (const Encoding& encoding : all)
    if (encoding.code_name() == name) return encoding;
  return {};
}

}  // namespace

Encoding Encoding::floats(DType dtype) {
  return {dtype == DType::f16 ? Codes::f16 : dtype == DType::bf16 ? Codes::bf16 : Codes::plain};
}

Encoding Encoding::codebook_weights(int density) {
  return {.codes = Codes::overlap, .bits = OverlapCode::kBits, .scales = {{DType::bf16, 0}}, .density = density};
}

Encoding Encoding::parse(std::string_view text) {
  constexpr size_t kMaxLevels = 8;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16})
    if (text == floats(dtype).text()) return floats(dtype);
  for (int density = OverlapCode::kSparsest; density <= OverlapCode::kDensest; ++density)
    if (text == codebook_weights(density).text()) return codebook_weights(density);
  if (const std::optional<VptqForm> form = VptqForm::parse(text)) return of_vptq(*form);

  Encoding encoding = packed_codes_named(text.substr(0, text.find_first_of("/-+")));
  bool valid = encoding.is_packed();
  std::istringstream fields{std::string(text)};
  fields.ignore(std::ssize(encoding.code_name()));
  ScaleLevel level;
  char role = 0;
  for (std::string dtype; valid && fields.get(role) && std::getline(fields, dtype, ':') && fields >> level.group;) {
    valid = parse_dtype(dtype) && level.group >= 0 && level.group <= INT32_MAX && encoding.levels().size() < kMaxLevels;
    level.dtype = parse_dtype(dtype).value_or(DType::f32);
    (role == '-' ? encoding.zero_points : role == '+' ? encoding.offsets : encoding.scales).push_back(level);
  }
  if (!valid || encoding.text() != text) fail("unknown encoding '{}'", text);
  return encoding;
}

std::vector<ScaleLevel> Encoding::levels() const {
  std::vector<ScaleLevel> all = scales;
  all.insert(all.end(), zero_points.begin(), zero_points.end());
  all.insert(all.end(), offsets.begin(), offsets.end());
  return all;
}

std::span<const float> Encoding::numbers() const {
  static constexpr std::array<float, 16> kIq4{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  static const std::vector<float> integers = [] {
    std::vector<float> all(kBelowZero + (1 << kMostCodeBits));
    std::iota(all.begin(), all.end(), -kBelowZero);
    return all;
  }();
  static const std::array<float, 256> fp8 = [] {
    std::array<float, 256> all{};
    for (uint8_t next = 0; float& number : all) number = static_cast<float>(decode_narrow(next++, DType::f8e4m3fn));
    return all;
  }();
  if (codes == Codes::iq4) return kIq4;
  if (codes == Codes::fp8) return fp8;
  return std::span(integers).subspan(kBelowZero - (codes == Codes::natural ? 0 : 1 << (bits - 1)), size_t{1} << bits);
}

std::string Encoding::code_name() const {
  if (!is_packed()) return std::string(name_of(float_type()));
  if (is_overlap()) return fmt::format("vq{}", density / 2.0);
  if (is_vptq()) return fmt::format("vptq{:.3g}", static_cast<double>(vptq.field_bits()) / vptq.length);
  const char* kind = is_integer() ? "int" : codes == Codes::natural ? "uint" : codes == Codes::iq4 ? "iq" : "fp";
  return fmt::format("{}{}", kind, bits);
}

std::string Encoding::text() const {
  if (is_vptq()) return vptq.text();
  std::string text = is_plain() ? "plain" : code_name();
  for (const auto& [role, list] : {std::pair{'/', &scales}, {'-', &zero_points}, {'+', &offsets}})
    for (const ScaleLevel& level : *list) text += fmt::format("{}{}:{}", role, name_of(level.dtype), level.group);
  return text;
}

}  // namespace planish
