#include "grammar/grammar.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace planish {
namespace {

constexpr size_t kMostGrammarTerms = 1 << 19;
constexpr size_t kMostGrammarParts = 1 << 23;
// For building, and then for each byte.
constexpr size_t kMostGrammarWork = 1 << 24;
constexpr int kDeepestDerivative = 512;

[[noreturn]] void fail_too_complex() {
  fail("the schema is too large or too ambiguous to follow. Use fewer alternatives or smaller bounds.");
}

}  // namespace

Grammar::Grammar() {
  intern({Kind::bytes});
  intern({Kind::sequence, true});
}

void Grammar::spend(size_t work) {
  work_ += work;
  if (work_ > kMostGrammarWork) fail_too_complex();
}

Grammar::Language Grammar::add(Term term) {
  parts_held_ += term.parts.size();
  if (terms_.size() == kMostGrammarTerms || parts_held_ > kMostGrammarParts) fail_too_complex();
  terms_.push_back(std::move(term));
  return static_cast<Language>(terms_.size() - 1);
}

Grammar::Language Grammar::intern(Term term) {
  spend(1 + term.parts.size());
  size_t hash = term.parts.empty() ? std::hash<Bytes>()(term.first) : static_cast<size_t>(term.kind);
  const auto mix = [&](int32_t number) { hash = (hash + number) * 0x9e3779b97f4a7c15 ^ hash >> 29; };
  std::ranges::for_each(term.parts, mix);
  mix(term.least);
  mix(term.most);
  for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known)
    if (terms_[known->second] == term) return known->second;
  return by_hash_.emplace(hash, add(std::move(term)))->second;
}

Grammar::Language Grammar::one_of(const Bytes& bytes) { return intern({Kind::bytes, false, bytes}); }

Grammar::Language Grammar::one_of(std::string_view bytes) {
  Bytes set;
  for (const char byte : bytes) set.set(static_cast<uint8_t>(byte));
  return one_of(set);
}

Grammar::Language Grammar::between(uint8_t first, uint8_t last) {
  Bytes set;
  for (int byte = first; byte <= last; ++byte) set.set(byte);
  return one_of(set);
}

Grammar::Language Grammar::literal(std::string_view text, Language then) {
  for (const char byte : std::views::reverse(text)) then = sequence(between(byte, byte), then);
  return then;
}

// Sequences lean to the right, so the innermost open bracket of a text is always at the head.
Grammar::Language Grammar::sequence(Language first, Language second) {
  if (first == kNothing || second == kNothing) return kNothing;
  if (first == kEmptyText) return second;
  if (second == kEmptyText) return first;
  std::vector<Language> heads;
  for (; terms_[first].kind == Kind::sequence; first = terms_[first].parts[1]) heads.push_back(terms_[first].parts[0]);
  heads.push_back(first);
  for (const Language head : std::views::reverse(heads)) {
    const Term& left = terms_[head];
    const Term& right = terms_[second];
    second = intern({Kind::sequence,
                     left.may_be_empty && right.may_be_empty,
                     left.may_be_empty ? left.first | right.first : left.first,
                     {head, second}});
  }
  return second;
}

Grammar::Language Grammar::sequence(std::initializer_list<Language> parts) {
  Language rest = kEmptyText;
  for (const Language part : std::views::reverse(parts)) rest = sequence(part, rest);
  return rest;
}

Grammar::Language Grammar::either(const std::vector<Language>& choices) {
  Term all{Kind::either};
  for (const Language choice : choices) {
    const Term& term = terms_[choice];
    if (term.kind == Kind::either)
      all.parts.insert(all.parts.end(), term.parts.begin(), term.parts.end());
    else if (choice != kNothing)
      all.parts.push_back(choice);
    all.may_be_empty |= term.may_be_empty;
    all.first |= term.first;
    spend(1 + term.parts.size());
  }
  std::ranges::sort(all.parts);
  all.parts.erase(std::unique(all.parts.begin(), all.parts.end()), all.parts.end());
  return all.parts.empty() ? kNothing : all.parts.size() == 1 ? all.parts[0] : intern(std::move(all));
}

Grammar::Language Grammar::both(Language first, Language second) {
  const Term& one = terms_[first];
  const Term& other = terms_[second];
  Term term{Kind::both, one.may_be_empty && other.may_be_empty, one.first & other.first, {first, second}};
  if (term.first.none()) return term.may_be_empty ? kEmptyText : kNothing;
  return intern(std::move(term));
}

Grammar::Language Grammar::repeat(Language part, int32_t least, int32_t most) {
  if (least > most) return kNothing;
  if (most == 0 || part == kEmptyText) return kEmptyText;
  if (part == kNothing) return least == 0 ? kEmptyText : kNothing;
  if (may_end(part)) least = 0;
  return intern({Kind::repeat, least == 0, terms_[part].first, {part}, least, most});
}

Grammar::Language Grammar::rule(bool may_be_empty) { return add({Kind::rule, may_be_empty, ~Bytes(), {kNothing}}); }

void Grammar::define(Language rule, Language body) {
  terms_[rule].parts[0] = body;
  terms_[rule].first = terms_[body].first;
}

Grammar::Language Grammar::derive(Language language, uint8_t byte, int depth) {
  spend(1);
  if (!terms_[language].first[byte]) return kNothing;
  if (depth > kDeepestDerivative) fail("the schema refers to itself without end. Put the reference inside a value.");
  const auto of = [&](Language part) { return derive(part, byte, depth + 1); };
  const Term term = terms_[language];  // a copy, since terms are added below
  std::vector<Language> rests;
  switch (term.kind) {
    case Kind::bytes:
      return kEmptyText;
    case Kind::rule:
      return of(term.parts[0]);
    case Kind::both:
      return both(of(term.parts[0]), of(term.parts[1]));
    case Kind::repeat:
      return sequence(of(term.parts[0]), repeat(term.parts[0], std::max(term.least - 1, 0),
                                                term.most == kUnbounded ? kUnbounded : term.most - 1));
    case Kind::either:
      for (const Language part : term.parts) rests.push_back(of(part));
      break;
    case Kind::sequence:
      while (terms_[language].kind == Kind::sequence) {
        const Language head = terms_[language].parts[0];
        language = terms_[language].parts[1];
        rests.push_back(sequence(of(head), language));
        if (!may_end(head)) return either(rests);
      }
      rests.push_back(of(language));
  }
  return either(rests);
}

Grammar::Language Grammar::after(Language language, std::string_view text) {
  for (const char byte : text) {
    work_ = 0;
    language = derive(language, byte, 0);
  }
  return language;
}

}  // namespace planish
