#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/limits.h"
#include "text/jinja/syntax.h"

namespace planish::jinja {

/// A position in a template's tokens, from which it reads expressions with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }
  /// `word` is a name or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool take(std::string_view word);
  void expect(std::string_view word);
  std::string expect(Token::Kind kind, std::string_view description);
  std::string name() { return expect(Token::Kind::name, "a name"); }
  size_t position() const { return position_; }
  /// Whether the name has appeared since `position`.
  bool mentions(std::string_view name, size_t position) const;
  [[noreturn]] void error(std::string_view problem) const;

  Expression expression();
  /// One expression, or several between commas as a tuple. Where `if` has a meaning of its own, it ends them.
  Expression expressions(bool with_conditional = true);
  Expression target();
  /// Reads "name(arguments)" as a filter on `value`.
  Expression filter(Expression value);
  Expression node(Expression::Kind kind, std::string name = "") const;
  Expression constant(Value value) const;

  /// Counts one level of nesting for as long as the result exists.
  Descent descend();

 private:
  template <class... Operands>
  Expression combine(Expression::Kind kind, std::string name, Operands... operands) const;
  void attach(Expression& parent, Expression operand) const;
  template <class Item>
  Expression one_or_tuple(const Item& item);

  Expression logical(bool is_or);
  Expression negation();
  Expression comparison();
  Expression binary(size_t level);
  Expression unary(bool with_filters);
  Expression primary();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view closing);
  Expression postfix(Expression value);
  Expression subscript(Expression value);
  Expression test(Expression value);
  Expression with_arguments(Expression call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace planish::jinja
