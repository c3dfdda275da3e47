#include "text/stop_strings.h"

#include <algorithm>

#include "text/unicode.h"

namespace planish {

StopStrings::StopStrings(std::vector<std::string> stops) {
  for (std::string& stop : stops) {
    if (stop.empty()) continue;
    require_utf8(stop, "A stop string");
    Search search{std::move(stop), {0, 0}};
    for (size_t length = 1; length < search.stop.size(); ++length)
      search.fallback.push_back(search.after(search.fallback[length], search.stop[length]));
    searches_.push_back(std::move(search));
  }
}

size_t StopStrings::Search::after(size_t length, char byte) const {
  while (length > 0 && stop[length] != byte) length = fallback[length];
  return stop[length] == byte ? length + 1 : 0;
}

std::string StopStrings::push(std::string_view text) {
  if (stopped_) return "";
  size_t uncertain = 0;
  for (const char byte : text) {
    held_ += byte;
    size_t complete = 0;
    for (Search& search : searches_) {
      search.matched = search.after(search.matched, byte);
      if (search.matched == search.stop.size()) complete = std::max(complete, search.matched);
    }
    if (complete > 0) {
      stopped_ = true;
      held_.resize(held_.size() - complete);
      return finish();
    }
  }
  for (const Search& search : searches_) uncertain = std::max(uncertain, search.matched);
  return release(held_.size() - uncertain);
}

std::string StopStrings::finish() {
  for (Search& search : searches_) search.matched = 0;
  return release(held_.size());
}

std::string StopStrings::release(size_t bytes) {
  std::string text = held_.substr(0, bytes);
  held_.erase(0, bytes);
  return text;
}

}  // namespace planish
