#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"

namespace planish::jinja {

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && token.text == word;
}

bool ExpressionParser::take(std::string_view word) {
  if (!at(word)) return false;
  ++position_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!take(word)) error(fmt::format("'{}' is expected, not '{}'", word, peek().text));
}

std::string ExpressionParser::expect(Token::Kind kind, std::string_view description) {
  if (peek().kind != kind) error(fmt::format("{} is expected, not '{}'", description, peek().text));
  return tokens_[position_++].text;
}

bool ExpressionParser::mentions(std::string_view name, size_t position) const {
  return std::any_of(&tokens_[position], &peek(),
                     [&](const Token& token) { return token.kind == Token::Kind::name && token.text == name; });
}

void ExpressionParser::error(std::string_view problem) const { fail("line {}: {}", peek().line, problem); }

Descent ExpressionParser::descend() { return {depth_, kMaxNesting}; }

Expression ExpressionParser::node(Expression::Kind kind, std::string name) const {
  return {.kind = kind, .line = peek().line, .name = std::move(name)};
}

Expression ExpressionParser::constant(Value value) const { return {.line = peek().line, .constant = std::move(value)}; }

// A chain such as a + b + c is read in a loop, but evaluated and destroyed by recursion.
void ExpressionParser::attach(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxNesting) error(fmt::format("an expression is nested more than {} levels deep", kMaxNesting));
  parent.operands.push_back(std::move(operand));
}

template <class... Operands>
Expression ExpressionParser::combine(Expression::Kind kind, std::string name, Operands... operands) const {
  Expression result = node(kind, std::move(name));
  (attach(result, std::move(operands)), ...);
  return result;
}

template <class Item>
Expression ExpressionParser::one_or_tuple(const Item& item) {
  Expression first = item();
  if (!at(",")) return first;
  Expression tuple = combine(Expression::Kind::tuple, "", std::move(first));
  while (take(",") && !at(")") && peek().kind != Token::Kind::tag_end && peek().kind != Token::Kind::print_end)
    attach(tuple, item());
  return tuple;
}

Expression ExpressionParser::expressions(bool with_conditional) {
  return one_or_tuple([&] { return with_conditional ? expression() : logical(true); });
}

Expression ExpressionParser::target() {
  const Descent descent = descend();
  return one_or_tuple([&] {
    if (take("(")) {
      Expression inner = target();
      expect(")");
      return inner;
    }
    Expression variable = node(Expression::Kind::variable, name());
    return take(".") ? combine(Expression::Kind::attribute, name(), std::move(variable)) : std::move(variable);
  });
}

Expression ExpressionParser::expression() {
  const Descent descent = descend();
  Expression value = logical(true);
  while (take("if")) {
    Expression condition = logical(true);
    Expression alternative = take("else") ? expression() : constant(Value::undefined("an 'if' has no 'else'"));
    value = combine(Expression::Kind::conditional, "", std::move(value), std::move(condition), std::move(alternative));
  }
  return value;
}

Expression ExpressionParser::logical(bool is_or) {
  const auto operand = [&] { return is_or ? logical(false) : negation(); };
  Expression left = operand();
  while (take(is_or ? "or" : "and"))
    left =
        combine(is_or ? Expression::Kind::logical_or : Expression::Kind::logical_and, "", std::move(left), operand());
  return left;
}

Expression ExpressionParser::negation() {
  if (!take("not")) return comparison();
  const Descent descent = descend();
  return combine(Expression::Kind::unary, "not", negation());
}

Expression ExpressionParser::comparison() {
  const auto take_symbol = [&]() -> std::string {
    for (const char* symbol : {"==", "!=", "<", "<=", ">", ">=", "in"})
      if (take(symbol)) return symbol;
    return at("in", 1) && take("not") && take("in") ? "not in" : "";
  };
  Expression first = binary(0);
  std::string symbol = take_symbol();
  if (symbol.empty()) return first;
  Expression chain = combine(Expression::Kind::comparison, "", std::move(first));
  for (; !symbol.empty(); symbol = take_symbol()) {
    chain.labels.push_back(symbol);
    attach(chain, binary(0));
  }
  return chain;
}

Expression ExpressionParser::binary(size_t level) {
  // Loosest first. All bind to the left, even "**".
  static constexpr std::array<std::array<std::string_view, 4>, 4> kLevels = {
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
  if (level == kLevels.size()) return unary(true);
  Expression left = binary(level + 1);
  while (peek().kind == Token::Kind::symbol && std::ranges::count(kLevels[level], peek().text) > 0) {
    std::string symbol = tokens_[position_++].text;
    left = combine(Expression::Kind::arithmetic, std::move(symbol), std::move(left), binary(level + 1));
  }
  return left;
}

Expression ExpressionParser::unary(bool with_filters) {
  Expression value;
  if (const bool minus = take("-"); minus || take("+")) {
    const Descent descent = descend();
    value = combine(Expression::Kind::unary, minus ? "-" : "+", unary(false));
  } else {
    value = postfix(primary());
  }
  while (with_filters && (at("|") || at("is"))) value = take("|") ? filter(std::move(value)) : test(std::move(value));
  return value;
}

Expression ExpressionParser::primary() {
  const Token::Kind kind = peek().kind;
  if (kind == Token::Kind::integer || kind == Token::Kind::real) return number();
  if (kind == Token::Kind::string) {
    std::string text;
    while (peek().kind == Token::Kind::string) text += tokens_[position_++].text;
    return constant(std::move(text));
  }
  if (take("[")) return collection(Expression::Kind::list, "]");
  if (take("{")) return collection(Expression::Kind::dict, "}");
  if (take("(")) {
    Expression inner = at(")") ? node(Expression::Kind::tuple) : expressions();
    expect(")");
    return inner;
  }
  if (take("true") || take("True")) return constant(true);
  if (take("false") || take("False")) return constant(false);
  if (take("none") || take("None")) return constant(nullptr);
  return node(Expression::Kind::variable, expect(Token::Kind::name, "a value"));
}

Expression ExpressionParser::number() {
  const Token& token = peek();
  const auto read = [&](auto value) {
    if (std::from_chars(token.text.data(), token.text.data() + token.text.size(), value).ec != std::errc())
      error(fmt::format("{} does not fit in 64 bits", token.text));
    ++position_;
    return constant(value);
  };
  return token.kind == Token::Kind::integer ? read(int64_t{0}) : read(0.0);
}

Expression ExpressionParser::collection(Expression::Kind kind, std::string_view closing) {
  Expression result = node(kind);
  while (!take(closing)) {
    attach(result, expression());
    if (kind == Expression::Kind::dict) {
      expect(":");
      attach(result, expression());
    }
    if (!at(closing)) expect(",");
  }
  return result;
}

Expression ExpressionParser::postfix(Expression value) {
  while (at(".") || at("[") || at("(")) {
    if (take(".")) {
      value = peek().kind == Token::Kind::integer ? combine(Expression::Kind::item, "", std::move(value), number())
                                                  : combine(Expression::Kind::attribute, name(), std::move(value));
    } else if (take("[")) {
      value = subscript(std::move(value));
    } else {
      value = with_arguments(combine(Expression::Kind::call, "", std::move(value)));
    }
  }
  return value;
}

Expression ExpressionParser::subscript(Expression value) {
  const auto bound = [&] { return at(":") || at("]") ? constant(nullptr) : expression(); };
  Expression result = combine(Expression::Kind::item, "", std::move(value), at(":") ? bound() : expression());
  if (take(":")) {
    result.kind = Expression::Kind::slice;
    attach(result, bound());
    attach(result, take(":") ? bound() : constant(nullptr));
  }
  expect("]");
  return result;
}

Expression ExpressionParser::filter(Expression value) {
  return with_arguments(combine(Expression::Kind::filter, name(), std::move(value)));
}

Expression ExpressionParser::test(Expression value) {
  expect("is");
  const bool negated = take("not");
  Expression result = combine(Expression::Kind::test, name(), std::move(value));
  const Token::Kind next = peek().kind;
  const bool starts_value = next == Token::Kind::name || next == Token::Kind::string || next == Token::Kind::integer ||
                            next == Token::Kind::real || at("[") || at("{");
  if (starts_value && !at("else") && !at("or") && !at("and")) {
    result.labels.emplace_back();
    attach(result, postfix(primary()));
  } else {
    result = with_arguments(std::move(result));
  }
  return negated ? combine(Expression::Kind::unary, "not", std::move(result)) : std::move(result);
}

Expression ExpressionParser::with_arguments(Expression call) {
  if (!take("(")) return call;
  while (!take(")")) {
    if (at("*") || at("**")) error("arguments with '*' are not supported");
    std::string& keyword = call.labels.emplace_back();
    if (at("=", 1)) {
      keyword = name();
      expect("=");
    }
    attach(call, expression());
    if (!at(")")) expect(",");
  }
  return call;
}

}  // namespace planish::jinja
