#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "text/spec.h"

namespace planish {

/// What a tokenizer searches for: a fixed string, or a regular expression in Oniguruma's dialect.
class Regex {
 public:
  static constexpr size_t kMaxBytes = 16'384;

  static Regex fixed(std::string text);
  static Regex regex(std::string_view source);
  /// Reads {"String": ...} or {"Regex": ...}.
  static Regex from(const Spec& spec);

  /// Calls `found(start, end)` for each match, from the left. `text` must be valid UTF-8.
  void for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& found) const;
  std::string replace(std::string_view text, std::string_view replacement) const;
  /// If so, a text may be searched in parts.
  bool is_one_character() const;

 private:
  struct Compiled;
  std::string fixed_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace planish
