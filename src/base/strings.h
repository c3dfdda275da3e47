#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace planish {

/// Of ASCII letters only.
std::string lower_case(std::string_view text);
/// Without spaces and tabs at its ends.
std::string_view trimmed(std::string_view text);
/// A name from a file, cut short and without control characters, for a message.
std::string printable(std::string_view text);
/// Nothing unless the whole text is one finite number.
std::optional<double> parse_number(std::string_view text);

}  // namespace planish
