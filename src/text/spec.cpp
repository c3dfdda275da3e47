#include "text/spec.h"

#include "base/error.h"
#include "base/json.h"
#include "text/unicode.h"

namespace planish {
namespace {

constexpr size_t kMaxPipelineSteps = 256;

/// Builds a tree of everything but the contents of model.vocab and model.merges.
class TokenizerJsonReader final : public nlohmann::json_sax<Json> {
 public:
  TokenizerJsonReader(Json& root, TokenizerJson& result, const std::string& file)
      : root_(root), result_(result), file_(file) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add_number(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add_number(value); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool number_unsigned(number_unsigned_t value) override {
    if (table_ != Table::vocab || value > kMaxTokenId) return add_number(value);
    result_.vocabulary.add(key_, static_cast<TokenId>(value));
    return true;
  }

  bool string(string_t& value) override {
    if (table_ == Table::merge_pair) {
      result_.merges.push_back(value);
    } else if (table_ == Table::piece) {
      if (result_.scores.size() > kMaxTokenId) reject_entry();
      result_.vocabulary.add(value, static_cast<TokenId>(result_.scores.size()));
      table_ = Table::piece_score;
    } else if (table_ != Table::merges) {
      add(value);
    } else if (!value.starts_with("#version")) {
      const size_t space = value.find(' ');
      if (space == std::string::npos || space != value.rfind(' ')) reject_entry();
      result_.merges.push_back(std::string_view(value).substr(0, space));
      result_.merges.push_back(std::string_view(value).substr(space + 1));
    }
    return true;
  }

  bool key(string_t& value) override {
    key_ = value;
    if (open_.size() == 1) in_model_ = value == "model";
    return true;
  }

  bool start_object(size_t /*size*/) override { return open(Json::object(), "vocab", Table::vocab); }
  bool end_object() override { return close(); }

  bool start_array(size_t /*size*/) override {
    if (table_ == Table::pieces) {
      table_ = Table::piece;
      return true;
    }
    if (table_ == Table::none && key_ == "vocab") return open(Json::array(), "vocab", Table::pieces);
    if (table_ != Table::merges) return open(Json::array(), "merges", Table::merges);
    table_ = Table::merge_pair;
    pair_start_ = result_.merges.size();
    return true;
  }

  bool end_array() override {
    if (table_ > Table::pieces) {
      if (table_ != Table::piece_end) reject_entry();
      table_ = Table::pieces;
      return true;
    }
    if (table_ != Table::merge_pair) return close();
    if (result_.merges.size() != pair_start_ + 2) reject_entry();
    table_ = Table::merges;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    fail("{} is not valid JSON: {}. Repair it or fetch it again.", file_, cause_of(error));
  }

 private:
  enum class Table { none, vocab, merges, merge_pair, pieces, piece, piece_score, piece_end };

  [[noreturn]] void reject_entry() const {
    if (table_ >= Table::pieces)
      result_.root["model"]["vocab"].reject("has an entry that is not a piece and its score");
    if (table_ == Table::vocab)
      result_.root["model"]["vocab"].reject(fmt::format("gives '{}' no id between 0 and {}", key_, kMaxTokenId));
    result_.root["model"]["merges"].reject("has an entry that is not a pair of tokens");
  }

  Json& place(Json value) {
    if (table_ != Table::none) reject_entry();
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  template <class Number>
  bool add_number(Number value) {
    if (table_ != Table::piece_score) return add(value);
    result_.scores.push_back(static_cast<double>(value));
    table_ = Table::piece_end;
    return true;
  }

  bool open(Json empty, std::string_view table_key, Table table) {
    if (open_.size() == kMaxJsonDepth)
      fail("{} is nested more than {} levels deep. Check that it is the right file.", file_, kMaxJsonDepth);
    open_.push_back(&place(std::move(empty)));
    if (open_.size() == 3 && in_model_ && key_ == table_key) table_ = table;
    return true;
  }

  bool close() {
    open_.pop_back();
    table_ = Table::none;
    return true;
  }

  Json& root_;
  TokenizerJson& result_;
  const std::string& file_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  Table table_ = Table::none;
  size_t pair_start_ = 0;
};

}  // namespace

TokenizerJson TokenizerJson::parse(std::string_view text, const std::string& file) {
  if (text.size() > kMaxJsonBytes)
    fail("{} is longer than {} bytes. Check that it is the right file.", file, kMaxJsonBytes);
  const auto root = std::make_shared<Json>();
  TokenizerJson result{Spec(root, file)};
  TokenizerJsonReader reader(*root, result, file);
  Json::sax_parse(text, &reader);
  return result;
}

Spec Spec::parse(std::string_view text, std::string file) {
  auto root = std::make_shared<Json>(text.empty() ? Json::object() : parse_json(text, file));
  return {std::move(root), std::move(file)};
}

Spec::Spec(std::shared_ptr<const Json> value, std::string file, std::string place)
    : value_(std::move(value)), file_(std::move(file)), place_(std::move(place)) {}

Spec Spec::operator[](std::string_view key) const {
  static const Json missing;
  if (!is_null() && !is_object()) reject("is not an object");
  const auto found = value_->find(key);
  return {{value_, found == value_->end() ? &missing : &*found},
          file_,
          fmt::format("{}{}{}", place_, place_.empty() ? "" : ".", key)};
}

bool Spec::is_null() const { return value_->is_null(); }
bool Spec::is_text() const { return value_->is_string(); }
bool Spec::is_list() const { return value_->is_array(); }
bool Spec::is_object() const { return value_->is_object(); }

std::string Spec::text() const {
  if (!is_text()) reject(is_null() ? "is missing" : "is not a string");
  return value_->get<std::string>();
}

std::string Spec::character() const {
  std::string value = text();
  if (value.empty() || utf8_prefix(value).length != value.size()) reject("is not one character");
  return value;
}

bool Spec::flag_or(bool fallback) const {
  if (is_null()) return fallback;
  if (!value_->is_boolean()) reject("is not true or false");
  return value_->get<bool>();
}

double Spec::number_or(double fallback) const {
  if (is_null()) return fallback;
  if (!value_->is_number()) reject("is not a number");
  return value_->get<double>();
}

int32_t Spec::index() const {
  if (!value_->is_number_unsigned() || value_->get<uint64_t>() > kMaxTokenId)
    reject(fmt::format("is not a whole number between 0 and {}", kMaxTokenId));
  return value_->get<int32_t>();
}

std::vector<Spec> Spec::items() const {
  if (!is_null() && !is_list()) reject("is not a list");
  std::vector<Spec> items;
  for (const Json& item : *value_)
    items.emplace_back(std::shared_ptr<const Json>(value_, &item), file_, fmt::format("{}[{}]", place_, items.size()));
  return items;
}

std::vector<std::string> Spec::keys() const {
  if (!is_null() && !is_object()) reject("is not an object");
  std::vector<std::string> keys;
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) keys.push_back(entry.key());
  return keys;
}

std::vector<Spec> Spec::steps(std::string_view key) const {
  if (is_null()) return {};
  if (type() != "Sequence") return {*this};
  std::vector<Spec> steps;
  for (const Spec& item : (*this)[key].items()) {
    for (Spec& step : item.steps(key)) steps.push_back(std::move(step));
    if (steps.size() > kMaxPipelineSteps) reject(fmt::format("has more than {} steps", kMaxPipelineSteps));
  }
  return steps;
}

void Spec::reject(std::string_view problem) const {
  fail("{}: {} {}. Repair the file or fetch it again.", file_, place_.empty() ? "the top level" : place_, problem);
}

void Spec::unsupported(std::string_view feature) const {
  fail("{}: {} uses {}, which planish does not support. See docs/text.md for the tokenizers that it runs.", file_,
       place_, feature);
}

}  // namespace planish
