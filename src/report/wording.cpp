#include "report/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/plain_text.h"
#include "base/strings.h"
#include "base/units.h"

namespace planish::report {
namespace {

bool needs_exponent(double value) { return std::abs(value) >= 1e9 || (value != 0 && std::abs(value) < 1e-4); }

int decimals_for(double value, int digits) {
  return value == 0 ? 0 : std::max(0, digits - 1 - static_cast<int>(std::floor(std::log10(std::abs(value)))));
}

size_t offset_of_character(std::string_view text, size_t index) {
  for (size_t offset = 0; offset < text.size(); ++offset)
    if (!is_continuation_byte(text[offset]) && index-- == 0) return offset;
  return text.size();
}

}  // namespace

std::string number_text(double value) {
  if (needs_exponent(value)) return fmt::format("{:.2g}", value);
  return value >= 999.5 ? whole_text(value) : fmt::format("{:.{}f}", value, decimals_for(value, 3));
}

std::string whole_text(double value) { return grouped(std::llround(value)); }

std::string size_text(double bytes) { return bytes_text(std::llround(bytes)); }

std::string score_text(const ScoreKind& kind, const Score& score) {
  if (score.is_reference) return "reference";
  if (!kind.is_share && needs_exponent(score.value)) return number_text(score.value);
  const double scale = kind.is_share ? 100 : 1;
  const int decimals = kind.is_share ? 1 : decimals_for(score.value, score.value > 1 ? 4 : 3);
  const std::string text = fmt::format("{:.{}f}{}", scale * score.value, decimals, kind.is_share ? "%" : "");
  if (needs_exponent(1 + score.error)) return text + " ± " + number_text(score.error);
  return score.error > 0 ? fmt::format("{} ± {:.{}f}", text, scale * score.error, decimals) : text;
}

std::string capitalized(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts)
    if (!part.empty()) text.append(text.empty() ? "" : separator).append(part);
  return text;
}

std::string listed(std::vector<std::string> items) {
  constexpr size_t kNamed = 3;
  if (items.size() < 2) return joined(items, "");
  const std::string last = items.size() > kNamed + 1 ? fmt::format("{} more", items.size() - kNamed) : items.back();
  items.resize(std::min(kNamed, items.size() - 1));
  return joined(items, ", ") + " and " + last;
}

std::string elided(std::string_view text, size_t most) {
  const size_t count = character_count(text);
  if (count <= most) return std::string(text);
  const size_t kept = std::max<size_t>(most, 1) - 1;
  const size_t head = kept * 2 / 5;  // the names of variants differ near their ends
  return fmt::format("{}…{}", text.substr(0, offset_of_character(text, head)),
                     text.substr(offset_of_character(text, count - (kept - head))));
}

std::string markup_escaped(std::string_view text) {
  static const std::map<char, std::string> entities{{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}};
  std::string escaped;
  for (const char c : text) escaped += entities.contains(c) ? entities.at(c) : std::string(1, c);
  return escaped;
}

std::string untold_precision(const Case& each) {
  return lower_case(each.label).find(lower_case(each.precision)) == std::string::npos ? each.precision : "";
}

std::string model_text(const Case& each) {
  const std::string precision = untold_precision(each);
  return precision.empty() ? each.label : fmt::format("{} ({})", each.label, precision);
}

std::string scored_text(const Case& each, const Score& score) {
  return joined({model_text(each), score.backend}, " on ");
}

std::string case_text(const Case& each) {
  return joined({joined({model_text(each), each.backend}, " on "), each.batch ? whole_text(*each.batch) : ""},
                " at batch ");
}

std::string basis_text(const Results& results, const Measure& measure) {
  const std::string reference = measure.reference.empty() ? "the reference" : results.labels.at(measure.reference);
  return joined({measure.kind->of_reference ? "against " + reference : "",
                 "on " + (measure.data.empty() ? "unnamed data" : elided(measure.data, 80)),
                 measure.count ? fmt::format("(n = {})", whole_text(*measure.count)) : ""},
                " ");
}

const char* damage_text(Damage damage) {
  return damage == Damage::bad ? "badly damaged" : damage == Damage::noticeable ? "noticeably changed" : "";
}

}  // namespace planish::report
