#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace planish {

/// Passes text on up to the first stop string, and holds back what may be the start of one.
class StopStrings {
 public:
  /// Empty strings are ignored.
  explicit StopStrings(std::vector<std::string> stops);

  std::string push(std::string_view text);
  std::string finish();
  bool stopped() const { return stopped_; }

 private:
  /// A Knuth-Morris-Pratt search.
  struct Search {
    std::string stop;
    std::vector<size_t> fallback;  // for each prefix, the longest shorter one that it ends with
    size_t matched = 0;

    size_t after(size_t length, char byte) const;
  };

  std::string release(size_t bytes);

  std::vector<Search> searches_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace planish
