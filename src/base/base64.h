#pragma once

#include <optional>
#include <string>
#include <string_view>

// OpenSSL has these, but the minimal build has no OpenSSL.
namespace planish {

std::string to_base64(std::string_view bytes);
/// Nothing unless it is Base64. The padding may be missing.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace planish
