#include "ir/encoding.h"

#include <sstream>

#include "base/error.h"

namespace planish {

Encoding Encoding::floats(DType dtype) {
  return {dtype == DType::f16 ? Codes::f16 : dtype == DType::bf16 ? Codes::bf16 : Codes::plain};
}

Encoding Encoding::parse(std::string_view text) {
  constexpr size_t kMaxLevels = 4;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16})
    if (text == floats(dtype).text()) return floats(dtype);

  Encoding encoding{Codes::integer};
  std::istringstream fields{std::string(text)};
  fields.ignore(3) >> encoding.bits;
  bool valid = encoding.bits >= 1 && encoding.bits <= 8;
  ScaleLevel level;
  for (std::string dtype; valid && fields.ignore(1) && std::getline(fields, dtype, ':') && fields >> level.group;) {
    valid = parse_dtype(dtype) && level.group >= 0 && level.group <= INT32_MAX && encoding.scales.size() < kMaxLevels;
    level.dtype = parse_dtype(dtype).value_or(DType::f32);
    encoding.scales.push_back(level);
  }
  if (!valid || encoding.text() != text) fail("unknown encoding '{}'", text);
  return encoding;
}

std::string Encoding::code_name() const {
  return is_integer() ? fmt::format("int{}", bits) : std::string(name_of(float_type()));
}

std::string Encoding::text() const {
  std::string text = is_plain() ? "plain" : code_name();
  for (const ScaleLevel& level : scales) text += fmt::format("/{}:{}", name_of(level.dtype), level.group);
  return text;
}

}  // namespace planish
