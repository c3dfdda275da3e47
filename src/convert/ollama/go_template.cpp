#include "convert/ollama/go_template.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"

namespace planish {
namespace {

constexpr size_t kMaxGoNesting = 32;
constexpr size_t kMaxGoExpressionBytes = 100'000;

using Expressions = std::vector<std::string>;

bool reads_field(const std::vector<std::string>& words, std::string_view field) {
  return std::ranges::any_of(words, [&](const std::string& word) {
    return !word.starts_with('"') && (word + ".").find(fmt::format(".{}.", field)) != std::string::npos;
  });
}

std::string go_call(const std::string& function, const Expressions& operands) {
  static const std::map<std::string, std::string> orders{
      {"ne", "!="}, {"lt", "<"}, {"le", "<="}, {"gt", ">"}, {"ge", ">="}};
  const size_t count = operands.size();
  const std::span rest = std::span(operands).subspan(std::min<size_t>(count, 1));
  if ((function == "and" || function == "or") && count > 0)
    return fmt::format("({})", fmt::join(operands, " " + function + " "));
  if (function == "eq" && count > 1) return fmt::format("({} in [{}])", operands[0], fmt::join(rest, ", "));
  if (orders.contains(function) && count == 2)
    return fmt::format("({} {} {})", operands[0], orders.at(function), operands[1]);
  if (function == "not" && count == 1) return fmt::format("(not {})", operands[0]);
  if (function == "len" && count == 1) return fmt::format("({} | length)", operands[0]);
  if (function == "index" && count > 1) return fmt::format("{}[{}]", operands[0], fmt::join(rest, "]["));
  if (function == "slice" && (count == 2 || count == 3))
    return fmt::format("{}[{}:{}]", operands[0], operands[1], count == 3 ? operands[2] : "");
  if (function == "currentDate") return "strftime_now('%Y-%m-%d')";
  return fmt::format(
      "raise_exception({})",
      jinja_string(fmt::format("planish lacks the function {} of Ollama's templates", printable(function))));
}

// Every Go variable becomes a member of one namespace, since Jinja's own cannot be changed from inside a loop.
class GoTranslator {
 public:
  explicit GoTranslator(std::string_view last_field) : last_field_(last_field) {}

  std::string translate(const std::vector<GoPiece>& pieces) {
    for (const auto& [text, words] : pieces) {
      if (!text.empty()) print(jinja_string(text));
      words_ = words;
      if (!words.empty()) action(words);
      if (!words_.empty()) malformed();
    }
    if (blocks_.size() != 1) fail("an end is missing");
    return jinja_;
  }

 private:
  struct Block {
    std::string closing;
    std::string dot;
    std::map<std::string, std::string> variables;
    /// Opened by an `else if`, so that it ends with the block around it.
    bool is_chained = false;
    /// Those that its first action declares, which alone reach its `else`.
    std::map<std::string, std::string> leading_variables;
  };

  [[noreturn]] void malformed() const {
    fail("an action is malformed at '{}'", words_.empty() ? "}}" : printable(words_[0]));
  }
  bool next_is(std::string_view word, size_t at = 0) const { return at < words_.size() && words_[at] == word; }
  std::string take() {
    if (words_.empty()) malformed();
    return std::exchange(words_, words_.subspan(1))[0];
  }
  bool accept(std::string_view word) { return next_is(word) && !take().empty(); }

  void statement(const std::string& text) { jinja_ += "{% " + text + " %}"; }
  void print(const std::string& value) { jinja_ += is_cut_ ? "" : "{{ " + value + " }}"; }
  std::string keep(const std::string& value) {
    std::string place = fmt::format("go.v{}", ++places_);
    statement(fmt::format("set {} = {}", place, value));
    return place;
  }

  const std::string& variable(const std::string& name) const {
    for (size_t depth = blocks_.size(); depth-- > 0;)
      if (blocks_[depth].variables.contains(name)) return blocks_[depth].variables.at(name);
    fail("the variable {} is not declared", printable(name));
  }

  static std::string with_fields(std::string value, std::string_view word) {
    for (size_t dot = word.find('.'); dot != std::string_view::npos && word != ".";) {
      const size_t next = word.find('.', dot + 1);
      value += fmt::format("[{}]", jinja_string(word.substr(dot + 1, next - dot - 1)));
      dot = next;
    }
    return value;
  }

  bool next_is_function() const {
    return !words_.empty() && std::isalpha(static_cast<unsigned char>(words_[0][0])) && !next_is("true") &&
           !next_is("false") && !next_is("nil");
  }

  std::string operand(size_t depth) {
    if (next_is_function()) return go_call(take(), {});
    const std::string word = take();
    if (word.starts_with('"')) return jinja_string(word.substr(1));
    if (word.starts_with('.')) return with_fields(blocks_.back().dot, word);
    if (word.starts_with('$')) return with_fields(variable(word.substr(0, word.find('.'))), word);
    if (word == "true" || word == "false" || word == "nil") return word == "nil" ? "none" : word;
    if (const std::optional<double> number = parse_number(word)) return fmt::format("({})", *number);
    if (word != "(") malformed();
    if (depth == kMaxGoNesting) fail("its brackets are nested more than {} deep", kMaxGoNesting);
    const std::string inner = pipeline(depth + 1);
    if (words_.empty()) malformed();
    return with_fields(inner, take());
  }

  std::string pipeline(size_t depth = 0) {
    Expressions piped;
    do {
      const std::string function = next_is_function() ? take() : "";
      Expressions operands;
      while (!words_.empty() && !next_is("|") && !words_[0].starts_with(')')) operands.push_back(operand(depth));
      if (!piped.empty()) operands.push_back(piped[0]);
      if (function.empty() && operands.size() != 1) malformed();
      piped = {function.empty() ? operands[0] : go_call(function, operands)};
      if (piped[0].size() > kMaxGoExpressionBytes) fail("an action is too long");
    } while (accept("|"));
    return piped[0];
  }

  std::vector<std::string> declared_names() {
    std::vector<std::string> names;
    if (next_is(",", 1) && next_is(":=", 3)) {
      names.push_back(take());
      take();
    }
    if (next_is(":=", 1)) {
      names.push_back(take());
      take();
    }
    return names;
  }

  void open(const std::string& keyword, bool is_chained) {
    if (blocks_.size() > kMaxGoNesting) fail("it is nested more than {} deep", kMaxGoNesting);
    const std::vector<std::string> names = declared_names();
    const std::string value = keep(pipeline());
    Block block{"endif", keyword == "if" ? blocks_.back().dot : value, {}, is_chained};
    if (keyword == "range") {
      statement(fmt::format("for item in ({} or [])", value));
      block = {"endfor", keep("item")};
      if (names.size() == 2) block.variables[names[0]] = keep("loop.index0");
    } else {
      statement("if " + value);
    }
    if (!names.empty()) block.variables[names.back()] = keep(keyword == "range" ? block.dot : value);
    block.leading_variables = block.variables;
    blocks_.push_back(block);
  }

  void action(const std::vector<std::string>& words) {
    if ((next_is("else") || next_is("end")) && blocks_.size() == 1) malformed();
    if (next_is("if") || next_is("with") || next_is("range")) return open(take(), false);
    if (next_is("break") || next_is("continue")) return statement(take());
    if (next_is("define") || next_is("block") || next_is("template")) fail("planish has no {}", take());
    if (accept("else")) {
      statement("else");
      blocks_.back().variables = blocks_.back().leading_variables;
      blocks_.back().dot = blocks_[blocks_.size() - 2].dot;
      if (next_is("if") || next_is("with")) open(take(), true);
    } else if (accept("end")) {
      for (bool goes_on = true; goes_on; blocks_.pop_back()) {
        statement(blocks_.back().closing);
        goes_on = blocks_.back().is_chained;
      }
    } else if (next_is("=", 1)) {
      const std::string place = variable(take());
      take();
      statement(fmt::format("set {} = {}", place, pipeline()));
    } else if (const std::vector<std::string> names = declared_names(); !names.empty()) {
      const std::string place = keep(pipeline());
      blocks_.back().variables[names[0]] = place;
    } else {
      print(pipeline());
      is_cut_ = is_cut_ || (!last_field_.empty() && reads_field(words, last_field_));
    }
  }

  std::string_view last_field_;
  std::span<const std::string> words_;
  std::vector<Block> blocks_{{"", "root", {{"$", "root"}}}};
  std::string jinja_ = "{% set go = namespace() %}";
  int places_ = 0;
  bool is_cut_ = false;
};

}  // namespace

std::string jinja_string(std::string_view text) { return json_text(Json(text)); }

bool mentions_field(const std::vector<GoPiece>& pieces, std::string_view field) {
  return std::ranges::any_of(pieces, [&](const GoPiece& piece) { return reads_field(piece.words, field); });
}

std::string jinja_of_go(const std::vector<GoPiece>& pieces, std::string_view last_field) {
  return GoTranslator(last_field).translate(pieces);
}

}  // namespace planish
