#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace planish {

/// The length of an axis: a polynomial in named sizes, such as `batch*length`, that each run binds.
class Dim {
 public:
  /// From a sorted product of symbols to its factor, which is never 0.
  using Terms = std::map<std::vector<std::string>, int64_t>;

  Dim(int64_t value = 0);
  static Dim symbol(std::string name);
  /// Reads what text() writes.
  static Dim parse(std::string_view text);

  const Terms& terms() const { return terms_; }
  std::optional<int64_t> known() const;
  /// The name, if this is one symbol and nothing else.
  const std::string* as_symbol() const;
  std::string text() const;

  friend Dim operator+(Dim left, const Dim& right);
  friend Dim operator*(const Dim& left, const Dim& right);
  bool operator==(const Dim&) const = default;

 private:
  void add_term(const std::vector<std::string>& symbols, int64_t factor);

  Terms terms_;
};

using Shape = std::vector<Dim>;

Dim product(const Shape& shape);
std::string text_of(const Shape& shape);

}  // namespace planish
