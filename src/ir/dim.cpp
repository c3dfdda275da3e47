#include "ir/dim.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <charconv>

#include "base/error.h"

namespace planish {
namespace {

// Products of sums grow exponentially; real shapes have one or two terms.
constexpr size_t kMaxTerms = 64;
constexpr size_t kMaxDegree = 32;

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1))
    parts.push_back(text.substr(0, end));
  parts.push_back(text);
  return parts;
}

}  // namespace

Dim::Dim(int64_t value) { add_term({}, value); }

Dim Dim::symbol(std::string name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) || !std::ranges::all_of(name, is_word))
    fail("'{}' cannot name a dimension", name);
  Dim dim;
  dim.terms_[{std::move(name)}] = 1;
  return dim;
}

Dim Dim::unknown() {
  static std::atomic<uint64_t> count;
  Dim dim;
  dim.terms_[{fmt::format("?{}", ++count)}] = 1;
  return dim;
}

Dim Dim::parse(std::string_view text) {
  Dim sum;
  for (const std::string_view term : split_at(text, '+')) {
    Dim value = 1;
    for (const std::string_view factor : split_at(term, '*')) {
      int64_t number = 0;
      const auto parsed = std::from_chars(factor.data(), factor.data() + factor.size(), number);
      const bool is_number = parsed.ec == std::errc() && parsed.ptr == factor.data() + factor.size();
      value = value * (is_number ? Dim(number) : symbol(std::string(factor)));
    }
    sum = sum + value;
  }
  return sum;
}

void Dim::add_term(const std::vector<std::string>& symbols, int64_t factor) {
  int64_t& total = terms_[symbols];
  if (__builtin_add_overflow(total, factor, &total) || terms_.size() > kMaxTerms || symbols.size() > kMaxDegree)
    fail("a dimension is too large or too intricate");
  if (total == 0) terms_.erase(symbols);
}

std::optional<int64_t> Dim::known() const {
  if (terms_.empty()) return 0;
  if (terms_.size() == 1 && terms_.begin()->first.empty()) return terms_.begin()->second;
  return std::nullopt;
}

const std::string* Dim::as_symbol() const {
  if (terms_.size() != 1) return nullptr;
  const auto& [symbols, factor] = *terms_.begin();
  return symbols.size() == 1 && factor == 1 ? symbols.data() : nullptr;
}

bool Dim::has_unknown() const {
  for (const auto& [symbols, factor] : terms_)
    for (const std::string& name : symbols)
      if (name[0] == '?') return true;
  return false;
}

bool Dim::is_never_negative() const {
  return std::ranges::all_of(terms_, [](const auto& term) { return term.second > 0; });
}

std::optional<Dim> Dim::divided_by(const Dim& divisor) const {
  if (divisor.terms_.size() != 1 || !divisor.is_never_negative()) return std::nullopt;
  const auto& [divisor_symbols, divisor_factor] = *divisor.terms_.begin();
  Dim quotient;
  for (const auto& [symbols, factor] : terms_) {
    if (factor % divisor_factor != 0 || !std::ranges::includes(symbols, divisor_symbols)) return std::nullopt;
    std::vector<std::string> rest;
    std::ranges::set_difference(symbols, divisor_symbols, std::back_inserter(rest));
    quotient.add_term(rest, factor / divisor_factor);
  }
  return quotient;
}

std::string Dim::text() const {
  std::string sum;
  for (const auto& [symbols, factor] : terms_) {
    std::string term = factor != 1 || symbols.empty() ? std::to_string(factor) : "";
    for (const std::string& name : symbols) term += (term.empty() ? "" : "*") + name;
    sum += (sum.empty() ? "" : "+") + term;
  }
  return sum.empty() ? "0" : sum;
}

Dim operator+(Dim left, const Dim& right) {
  for (const auto& [symbols, factor] : right.terms_) left.add_term(symbols, factor);
  return left;
}

Dim operator*(const Dim& left, const Dim& right) {
  Dim result;
  for (const auto& [left_symbols, left_factor] : left.terms_) {
    for (const auto& [right_symbols, right_factor] : right.terms_) {
      std::vector<std::string> symbols;
      std::ranges::merge(left_symbols, right_symbols, std::back_inserter(symbols));
      int64_t factor = 0;
      if (__builtin_mul_overflow(left_factor, right_factor, &factor)) fail("a dimension is too large");
      result.add_term(symbols, factor);
    }
  }
  return result;
}

Dim product(const Shape& shape) {
  Dim result = 1;
  for (const Dim& dim : shape) result = result * dim;
  return result;
}

bool has_unknown(const Shape& shape) { return std::ranges::any_of(shape, &Dim::has_unknown); }

std::string text_of(const Shape& shape) {
  std::string text;
  for (const Dim& dim : shape) text += (text.empty() ? "" : ", ") + dim.text();
  return "[" + text + "]";
}

}  // namespace planish
