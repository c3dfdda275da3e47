#include "grammar/json_text.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"

namespace planish {
namespace {

using Language = Grammar::Language;

// Integers up to here are exact in a double, and so is the comparison of their fractions with a bound.
constexpr int64_t kLargestDigits = 999'999'999'999'999;
constexpr int kMostDecimals = 9;

Language character_beyond_ascii(Grammar& g) {
  const Language more = g.between(0x80, 0xBF);
  const auto led_by = [&](uint8_t first, uint8_t last, Language second, int further) {
    return g.sequence({g.between(first, last), second, g.repeat(more, further, further)});
  };
  return g.either({led_by(0xC2, 0xDF, more, 0), led_by(0xE0, 0xE0, g.between(0xA0, 0xBF), 1),
                   led_by(0xE1, 0xEC, more, 1), led_by(0xED, 0xED, g.between(0x80, 0x9F), 1),
                   led_by(0xEE, 0xEF, more, 1), led_by(0xF0, 0xF0, g.between(0x90, 0xBF), 2),
                   led_by(0xF1, 0xF3, more, 2), led_by(0xF4, 0xF4, g.between(0x80, 0x8F), 2)});
}

// Both are spelled alike, with any point at the same place.
Language digits_between(Grammar& g, std::string_view low, std::string_view high) {
  if (low.empty()) return Grammar::kEmptyText;
  if (low[0] == high[0]) return g.literal(low.substr(0, 1), digits_between(g, low.substr(1), high.substr(1)));
  std::string zeros(low.substr(1));
  std::string nines = zeros;
  Language any = Grammar::kEmptyText;
  for (size_t at = zeros.size(); at-- > 0;) {
    any = g.sequence(zeros[at] == '.' ? g.literal(".") : g.between('0', '9'), any);
    if (zeros[at] != '.') zeros[at] = '0', nines[at] = '9';
  }
  const bool low_is_whole = low.substr(1) == zeros;
  const bool high_is_whole = high.substr(1) == nines;
  return g.either(
      {g.sequence(g.between(low[0] + !low_is_whole, high[0] - !high_is_whole), any),
       low_is_whole ? Grammar::kNothing : g.literal(low.substr(0, 1), digits_between(g, low.substr(1), nines)),
       high_is_whole ? Grammar::kNothing : g.literal(high.substr(0, 1), digits_between(g, zeros, high.substr(1)))});
}

// The numbers from `low` to `high`, in units of their last decimal.
Language magnitudes_between(Grammar& g, int64_t low, int64_t high, int decimals, int64_t unit) {
  const auto spelled = [&](int64_t number) {
    return decimals ? fmt::format("{}.{:0{}}", number / unit, number % unit, decimals) : std::to_string(number);
  };
  std::vector<Language> lengths;
  for (int64_t end = 10 * unit; low <= high; end *= 10) {
    if (low >= end) continue;
    lengths.push_back(digits_between(g, spelled(low), spelled(std::min(high, end - 1))));
    low = end;
  }
  return g.either(lengths);
}

// In units. With a `sign` of -1, the upper bounds of a number are the lower ones of its negative.
int64_t least_above(const std::vector<NumberBound>& bounds, double sign, int64_t unit) {
  const auto scale = static_cast<double>(unit);
  int64_t least = -kLargestDigits;
  for (const auto& [value, is_exclusive] : bounds) {
    least = std::max<int64_t>(least, std::llround(std::clamp(sign * value * scale, -2e15, 2e15)));
    const double found = static_cast<double>(least) / scale;
    if (found < sign * value || (is_exclusive && found == sign * value)) ++least;
  }
  return least;
}

}  // namespace

Language json_space(Grammar& g) {
  return g.either({Grammar::kEmptyText, g.literal(" "), g.literal("\n", g.repeat(g.one_of(" \t"), 0, 24))});
}

Language json_character(Grammar& g, const std::bitset<128>& ascii, bool takes_others) {
  Grammar::Bytes plain;
  std::vector<Language> choices;
  for (int code = 0; code < 128; ++code) {
    if (!ascii[code]) continue;
    const std::string quoted = json_text(Json(std::string(1, static_cast<char>(code))));
    if (quoted.size() == 3)
      plain.set(code);
    else
      choices.push_back(g.literal(std::string_view(quoted).substr(1, quoted.size() - 2)));
  }
  choices.insert(choices.end(), {g.one_of(plain), takes_others ? character_beyond_ascii(g) : Grammar::kNothing});
  return g.either(choices);
}

Language any_json_character(Grammar& g) {
  const Language hex = g.one_of("0123456789abcdefABCDEF");
  const auto unit = [&](std::string_view first, Language second) {
    return g.literal("\\u", g.sequence({g.one_of(first), second, hex, hex}));
  };
  return g.either({json_character(g, ~std::bitset<128>(), true), g.literal("\\/"), unit("0123456789abcefABCEF", hex),
                   unit("dD", g.between('0', '7')),
                   g.sequence(unit("dD", g.one_of("89abAB")), unit("dD", g.one_of("cdefCDEF")))});
}

Language json_number(Grammar& g, bool is_integer, const std::vector<NumberBound>& lower,
                     const std::vector<NumberBound>& upper) {
  if (lower.empty() && upper.empty()) {
    const auto digits = [&](int least, int most) { return g.repeat(g.between('0', '9'), least, most); };
    const Language whole = g.sequence(g.optional(g.literal("-")),
                                      g.either({g.literal("0"), g.sequence(g.between('1', '9'), digits(0, 18))}));
    if (is_integer) return whole;
    return g.sequence({whole, g.optional(g.literal(".", digits(1, 20))),
                       g.optional(g.sequence({g.one_of("eE"), g.optional(g.one_of("+-")), digits(1, 2)}))});
  }
  std::vector<Language> choices;
  int64_t unit = 1;
  for (int decimals = 0; decimals <= (is_integer ? 0 : kMostDecimals); ++decimals, unit *= 10) {
    const int64_t low = least_above(lower, 1, unit);
    const int64_t high = -least_above(upper, -1, unit);
    choices.push_back(magnitudes_between(g, std::max<int64_t>(low, 0), high, decimals, unit));
    choices.push_back(g.literal("-", magnitudes_between(g, std::max<int64_t>(-high, 1), -low, decimals, unit)));
  }
  return g.either(choices);
}

}  // namespace planish
