#include "text/jinja/parser.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/expression_parser.h"

namespace planish::jinja {
namespace {

class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : in_(lex(source)) {}

  /// Stops inside the tag that one of `ends` opens, before that word.
  Body statements(std::initializer_list<std::string_view> ends) {
    const Descent descent = in_.descend();
    Body body;
    while (in_.peek().kind != Token::Kind::end) {
      const Token::Kind kind = in_.peek().kind;
      std::string text = in_.expect(kind, "");
      if (kind == Token::Kind::text) {
        body.push_back({Print{in_.constant(std::move(text))}});
      } else if (kind == Token::Kind::print_begin) {
        body.push_back({Print{in_.expressions()}});
        in_.expect(Token::Kind::print_end, "'}}'");
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.at(end); })) {
        return body;
      } else {
        body.push_back(statement());
        end_tag();
      }
    }
    if (ends.size() > 0) in_.error(fmt::format("'{}' is missing", *ends.begin()));
    return body;
  }

 private:
  void end_tag() { in_.expect(Token::Kind::tag_end, "'%}'"); }

  Body block(std::initializer_list<std::string_view> ends) {
    in_.take(":");
    end_tag();
    return statements(ends);
  }

  Body closed_block(std::string_view end, bool in_loop) {
    const bool outer = std::exchange(in_loop_, in_loop);
    Body body = block({end});
    in_loop_ = outer;
    in_.expect(end);
    return body;
  }

  Statement statement() {
    const std::string tag = in_.name();
    if (tag == "if") return {if_statement()};
    if (tag == "for") return {for_statement()};
    if (tag == "set") return set_statement();
    if (tag == "with") return {with_statement()};
    if (tag == "macro") return {macro(in_.name())};
    if (tag == "call") return {call_block()};
    if (tag == "filter") return {capture(std::nullopt, in_.filter(block_text()), "endfilter")};
    // It marks the assistant's text for training, and changes no output.
    if (tag == "generation") return {With{{}, closed_block("endgeneration", false)}};
    if (tag != "break" && tag != "continue")
      in_.error(fmt::format("the tag '{}' is out of place or not supported", tag));
    if (!in_loop_) in_.error(fmt::format("'{}' is outside a loop", tag));
    return {tag == "break" ? Flow::leave_loop : Flow::next_item};
  }

  If if_statement() {
    If result;
    do {
      result.conditions.push_back(in_.expressions(false));
      result.bodies.push_back(block({"endif", "elif", "else"}));
    } while (in_.take("elif"));
    if (in_.take("else")) result.bodies.push_back(block({"endif"}));
    in_.expect("endif");
    return result;
  }

  For for_statement() {
    For result{in_.target()};
    in_.expect("in");
    result.items = in_.expressions(false);
    if (in_.take("if")) result.condition = in_.expression();
    if (in_.at("recursive")) in_.error("recursive loops are not supported");
    const bool outer = std::exchange(in_loop_, true);
    result.body = block({"endfor", "else"});
    in_loop_ = outer;
    if (in_.take("else")) result.otherwise = block({"endfor"});
    in_.expect("endfor");
    return result;
  }

  Statement set_statement() {
    Expression target = in_.target();
    if (in_.take("=")) return {Set{std::move(target), in_.expressions()}};
    return {capture(std::move(target), block_text(), "endset")};
  }

  Expression block_text() const { return in_.node(Expression::Kind::block_text); }

  Capture capture(std::optional<Expression> target, Expression value, std::string_view end) {
    while (in_.take("|")) value = in_.filter(std::move(value));
    return {std::move(target), std::move(value), closed_block(end, in_loop_)};
  }

  With with_statement() {
    With result;
    while (in_.peek().kind != Token::Kind::tag_end) {
      if (!result.assignments.empty()) in_.expect(",");
      Expression target = in_.target();
      in_.expect("=");
      result.assignments.push_back({std::move(target), in_.expression()});
    }
    result.body = closed_block("endwith", in_loop_);
    return result;
  }

  void signature(Macro& macro) {
    in_.expect("(");
    while (!in_.take(")")) {
      macro.parameters.push_back(in_.name());
      macro.defaults.push_back(in_.take("=") ? std::optional(in_.expression()) : std::nullopt);
      if (!in_.at(")")) in_.expect(",");
    }
  }

  void macro_body(Macro& macro, std::string_view end) {
    const size_t start = in_.position();
    macro.body = closed_block(end, false);
    const auto uses = [&](std::string_view name) {
      return in_.mentions(name, start) && std::ranges::count(macro.parameters, name) == 0;
    };
    macro.uses_varargs = uses("varargs");
    macro.uses_kwargs = uses("kwargs");
  }

  Macro macro(std::string name) {
    Macro result{std::move(name)};
    signature(result);
    macro_body(result, "endmacro");
    return result;
  }

  CallBlock call_block() {
    Macro caller{"caller"};
    if (in_.at("(")) signature(caller);
    Expression call = in_.expression();
    if (call.kind != Expression::Kind::call) in_.error("'call' needs a call of a macro");
    macro_body(caller, "endcall");
    return {std::move(call), std::move(caller)};
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) { return StatementParser(source).statements({}); }

}  // namespace planish::jinja
