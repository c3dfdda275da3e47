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
  /// A new symbol, for a length that is found only as the graph runs. The node whose result first has it binds it.
  static Dim unknown();
  /// Reads what text() writes.
  static Dim parse(std::string_view text);

  const Terms& terms() const { return terms_; }
  std::optional<int64_t> known() const;
  /// The name, if this is one symbol and nothing else.
  const std::string* as_symbol() const;
  bool has_unknown() const;
  /// Whatever the symbols stand for.
  bool is_never_negative() const;
  /// Nothing unless the divisor is one term that divides each of these.
  std::optional<Dim> divided_by(const Dim& divisor) const;
  std::string text() const;

  friend Dim operator+(Dim left, const Dim& right);
  friend Dim operator-(const Dim& left, const Dim& right) { return left + right * -1; }
  friend Dim operator*(const Dim& left, const Dim& right);
  bool operator==(const Dim&) const = default;

 private:
  void add_term(const std::vector<std::string>& symbols, int64_t factor);

  Terms terms_;
};

using Shape = std::vector<Dim>;

Dim product(const Shape& shape);
bool has_unknown(const Shape& shape);
std::string text_of(const Shape& shape);

}  // namespace planish
