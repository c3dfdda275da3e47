#include "report/fields.h"

#include <algorithm>

#include "base/plain_text.h"
#include "base/strings.h"
#include "report/wording.h"

namespace planish::report {
namespace {

// C1 controls, the marks that reorder a line, and the two code points that XML forbids.
size_t unsafe_prefix(std::string_view text) {
  const auto is_between = [&](std::string_view first, std::string_view last) {
    return text.substr(0, first.size()) >= first && text.substr(0, first.size()) <= last;
  };
  if (is_between("\xc2\x80", "\xc2\x9f")) return 2;

  return is_between("\xe2\x80\xa8", "\xe2\x80\xae") || is_between("\xe2\x81\xa6", "\xe2\x81\xa9") ||
                 is_between("\xef\xbf\xbe", "\xef\xbf\xbf")
             ? 3
             : 0;
}

}  // namespace

std::string clean_text(const std::string& text) {
  constexpr size_t kMostCharacters = 1000;
  const std::string valid = Json::parse(json_text(Json(text))).get<std::string>();
  const std::string line = one_line(elided(trimmed(valid), kMostCharacters));
  std::string clean;
  for (size_t at = 0; at < line.size();) {
    const size_t unsafe = unsafe_prefix(std::string_view(line).substr(at));
    clean += unsafe ? "\uFFFD" : line.substr(at, 1);
    at += std::max<size_t>(unsafe, 1);
  }
  return clean;
}

const Json& Fields::get(const std::string& key, Json::value_t type) const {
  static const Json absent;
  const auto found = object_.find(key);
  if (found == object_.end() || found->is_null()) return absent;
  if (found->type() == type || (found->is_number() && type == Json::value_t::number_float)) return *found;
  faulty_.insert(clean_text(key));
  return absent;
}

std::string Fields::text(const std::string& key) const {
  const Json& value = get(key, Json::value_t::string);
  return value.is_null() ? "" : clean_text(value.get<std::string>());
}

std::vector<std::string> Fields::texts(const std::string& key) const {
  std::vector<std::string> all;
  for (const Json& value : list(key)) {
    if (value.is_string())
      all.push_back(clean_text(value.get<std::string>()));
    else
      faulty_.insert(key);
  }
  return all;
}

std::vector<std::string> Fields::keys() const {
  std::vector<std::string> all;
  for (const auto& entry : object_.items()) all.push_back(entry.key());
  return all;
}

Figure Fields::number(const std::string& key, double least, double most) const {
  constexpr double kRounding = 1e-6;  // a sum of floats may leave a divergence just below 0
  const Json& value = get(key, Json::value_t::number_float);
  if (value.is_null()) return std::nullopt;
  const auto found = value.get<double>();
  if (found >= least - kRounding && found <= most + kRounding) return std::clamp(found, least, most);
  faulty_.insert(key);
  return std::nullopt;
}

Figure Fields::positive(const std::string& key) const {
  constexpr double kLeast = 1e-9;  // keeps ratios finite
  const Figure found = number(key, 0);
  return found >= kLeast ? found : std::nullopt;
}

}  // namespace planish::report
