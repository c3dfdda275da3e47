#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/jinja/value.h"

namespace planish::jinja {

struct Expression {
  /// Beside each kind stand its operands.
  enum class Kind {
    constant,
    variable,
    block_text,   // what the body of a `set` or `filter` block wrote
    list,         // items
    tuple,        // items
    dict,         // key, value, key, value, ...
    attribute,    // object
    item,         // object, key
    slice,        // object, start, stop, step
    call,         // function, arguments
    filter,       // value, arguments
    test,         // value, arguments
    unary,        // value
    arithmetic,   // left, right
    comparison,   // two or more, with `labels` between them
    logical_and,  // left, right
    logical_or,   // left, right
    conditional,  // value, condition, alternative
  };

  Kind kind = Kind::constant;
  int line = 0;
  std::string name;  ///< Of a variable, attribute, filter or test, or the symbol of an operator.
  std::vector<Expression> operands;
  std::vector<std::string> labels;  ///< For each argument its keyword, or nothing.
  Value constant;
  int height = 1;
};

struct Statement;
using Body = std::vector<Statement>;

struct Print {
  Expression value;
};

struct If {
  std::vector<Expression> conditions;
  std::vector<Body> bodies;  ///< One more than the conditions if there is an `else`.
};

struct For {
  Expression target;
  Expression items;
  std::optional<Expression> condition;
  Body body;
  Body otherwise;
};

/// A target is a variable, an attribute of a namespace or a tuple of targets.
struct Set {
  Expression target;
  Expression value;
};

/// Renders a body, passes the text through `value`, and assigns or prints the result.
struct Capture {
  std::optional<Expression> target;
  Expression value;
  Body body;
};

struct With {
  std::vector<Set> assignments;
  Body body;
};

struct Macro {
  std::string name;
  std::vector<std::string> parameters;
  std::vector<std::optional<Expression>> defaults;
  bool uses_varargs = false;
  bool uses_kwargs = false;
  Body body;
};

/// Calls a macro with `caller` as a further argument, and prints the result.
struct CallBlock {
  Expression call;
  Macro caller;
};

enum class Flow { onward, leave_loop, next_item };

struct Statement {
  std::variant<Print, If, For, Set, Capture, With, Macro, CallBlock, Flow> node;
};

}  // namespace planish::jinja
