#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace planish {

/// On one line, with control characters escaped, so that a model's text cannot drive the terminal.
std::string one_line(std::string_view text);
/// "12,345"
std::string grouped(int64_t number);
/// "1 case", "2 cases"
std::string counted(size_t count, std::string_view noun);
/// Whether a byte of UTF-8 is not the first of its character.
constexpr bool is_continuation_byte(char byte) { return (byte & 0xc0) == 0x80; }
/// The code points in UTF-8 text.
size_t character_count(std::string_view text);

/// A histogram's shares as a few bars of text, on a logarithmic scale, so that rare outliers show.
std::string sparkline(const std::vector<double>& shares);
/// Columns lined up, those that `is_left` marks to the left and the others to the right.
std::string table_text(const std::vector<std::vector<std::string>>& rows, const std::vector<bool>& is_left = {true});

}  // namespace planish
