#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace planish {

/// A place in one of the tokenizer's JSON files. What is missing reads as null; what has the wrong type throws an
/// Error that names the file and the place.
class Spec {
 public:
  /// An empty text counts as an empty object.
  static Spec parse(std::string_view text, std::string file);
  Spec(std::shared_ptr<const nlohmann::json> value, std::string file, std::string place = "");

  Spec operator[](std::string_view key) const;
  bool has(std::string_view key) const { return !(*this)[key].is_null(); }
  bool is_null() const;
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;

  std::string text() const;
  std::string text_or(std::string_view fallback) const { return is_null() ? std::string(fallback) : text(); }
  std::string character() const;
  bool flag_or(bool fallback) const;
  double number_or(double fallback) const;
  /// A whole number from 0 to kMaxTokenId.
  int32_t index() const;
  /// Null has none of either.
  std::vector<Spec> items() const;
  std::vector<std::string> keys() const;

  /// The steps of a pipeline stage, with each Sequence (whose list is under `key`) flattened.
  std::vector<Spec> steps(std::string_view key) const;
  std::string type() const { return (*this)["type"].text(); }

  /// `problem` continues a sentence whose subject is this place.
  [[noreturn]] void reject(std::string_view problem) const;
  [[noreturn]] void unsupported(std::string_view feature) const;

 private:
  std::shared_ptr<const nlohmann::json> value_;
  std::string file_;
  std::string place_;
};

/// A tokenizer.json with its two large tables packed. As a tree they would take ten times the memory.
struct TokenizerJson {
  Spec root;
  Vocabulary vocabulary;
  StringList merges;           ///< left, right, left, right, ...
  std::vector<double> scores;  ///< of a Unigram model's pieces, by id

  static TokenizerJson parse(std::string_view text, const std::string& file);
};

}  // namespace planish
