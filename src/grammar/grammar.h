#pragma once

#include <bitset>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace planish {

/// Sets of byte strings, as regular expressions that may refer to themselves. Equal expressions are one Language, so
/// what may follow a byte, Brzozowski's derivative, is also the state of an automaton.
class Grammar {
 public:
  using Language = int32_t;
  using Bytes = std::bitset<256>;
  static constexpr Language kNothing = 0;
  static constexpr Language kEmptyText = 1;
  static constexpr int32_t kUnbounded = INT32_MAX;

  Grammar();

  Language one_of(const Bytes& bytes);
  Language one_of(std::string_view bytes);
  Language between(uint8_t first, uint8_t last);
  Language literal(std::string_view text, Language then = kEmptyText);
  Language sequence(Language first, Language second);
  Language sequence(std::initializer_list<Language> parts);
  Language either(const std::vector<Language>& choices);
  /// The texts that are in both. The start of one may turn out to have no end.
  Language both(Language first, Language second);
  Language optional(Language part) { return either({kEmptyText, part}); }
  Language repeat(Language part, int32_t least = 0, int32_t most = kUnbounded);
  /// Stands for what define() is given later. That must not start with the rule itself.
  Language rule(bool may_be_empty = false);
  void define(Language rule, Language body);

  /// The rests of the texts that start with `text`. Throws if the grammar is too ambiguous or too large.
  Language after(Language language, std::string_view text);
  bool may_end(Language language) const { return terms_[language].may_be_empty; }
  bool matches(Language language, std::string_view text) { return may_end(after(language, text)); }

 private:
  enum class Kind : uint8_t { bytes, sequence, either, both, repeat, rule };
  struct Term {
    Kind kind;
    bool may_be_empty = false;
    /// Those that it may start with.
    Bytes first;
    std::vector<Language> parts;
    int32_t least = 0;
    int32_t most = 0;

    bool operator==(const Term&) const = default;
  };

  Language add(Term term);
  Language intern(Term term);
  Language derive(Language language, uint8_t byte, int depth);
  void spend(size_t work);

  std::vector<Term> terms_;
  std::unordered_multimap<size_t, Language> by_hash_;
  size_t parts_held_ = 0;
  size_t work_ = 0;
};

}  // namespace planish
