#include "base/units.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"

namespace planish {

std::string bytes_text(uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} bytes", bytes);
  double value = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; value >= 999.5; value /= 1000) ++prefix;
  return fmt::format("{:.{}f} {}B", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0, *prefix);
}

std::string duration_text(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.1f} s", seconds);
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

uint64_t parse_bytes(std::string_view text) {
  static const std::map<std::string, double> units{
      {"", 1},     {"b", 1},    {"k", 1e3},   {"kb", 1e3},     {"m", 1e6},      {"mb", 1e6},     {"g", 1e9},
      {"gb", 1e9}, {"t", 1e12}, {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit;
  for (const char c : text.substr(parsed.ptr - text.data()))
    if (c != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto found = units.find(unit);
  const double bytes = found == units.end() ? 0 : number * found->second;
  if (parsed.ec == std::errc() && bytes >= 1 && bytes < 0x1p62) return std::llround(bytes);
  fail<UsageError>("'{}' is not a size. Give a number of bytes, or one with a unit such as 80MB or 1.5GiB.", text);
}

}  // namespace planish
