#include "base/plain_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace planish {

std::string one_line(std::string_view text) {
  std::string line;
  for (const unsigned char c : text)
    line += c == '\n'              ? "\\n"
            : c < ' ' || c == 0x7f ? fmt::format("\\x{:02x}", c)
                                   : std::string(1, static_cast<char>(c));
  return line;
}

std::string grouped(int64_t number) {
  return number < 1000 ? std::to_string(number) : fmt::format("{},{:03}", grouped(number / 1000), number % 1000);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(static_cast<int64_t>(count)), noun, count == 1 ? "" : "s");
}

size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return !is_continuation_byte(c); });
}

std::string sparkline(const std::vector<double>& shares) {
  constexpr size_t kMostBars = 16;
  constexpr std::array kBars{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::vector<double> sums(std::min(kMostBars, shares.size()));
  for (size_t bin = 0; bin < shares.size(); ++bin) sums[bin * sums.size() / shares.size()] += shares[bin];
  std::string text;
  for (const double sum : sums)
    text += sum > 0 ? kBars.at(static_cast<size_t>(std::clamp(8 + 1.5 * std::log10(sum), 0.0, 7.0))) : "·";
  return text;
}

std::string table_text(const std::vector<std::vector<std::string>>& rows, const std::vector<bool>& is_left) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], character_count(one_line(row[column])));
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string cell = one_line(row[column]);
      const std::string padding(widths[column] - character_count(cell), ' ');
      text +=
          (column == 0 ? "" : "   ") + (column < is_left.size() && is_left[column] ? cell + padding : padding + cell);
    }
    while (text.ends_with(' ')) text.pop_back();
    text += "\n";
  }
  return text;
}

}  // namespace planish
