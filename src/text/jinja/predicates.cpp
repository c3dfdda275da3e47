#include <map>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace planish::jinja {
namespace {

using Predicate = bool (*)(const Value&);

const std::map<std::string_view, Predicate>& predicates() {
  static const std::map<std::string_view, Predicate> table = {
      {"defined", [](const Value& x) { return !x.is_undefined(); }},
      {"undefined", [](const Value& x) { return x.is_undefined(); }},
      {"none", [](const Value& x) { return x.is_none(); }},
      {"boolean", [](const Value& x) { return x.is_bool(); }},
      {"true", [](const Value& x) { return x.is_bool() && x.truthy(); }},
      {"false", [](const Value& x) { return x.is_bool() && !x.truthy(); }},
      {"integer", [](const Value& x) { return x.is_integer() && !x.is_bool(); }},
      {"float", [](const Value& x) { return x.is_float(); }},
      {"number", [](const Value& x) { return x.is_number(); }},
      {"string", [](const Value& x) { return x.is_text(); }},
      {"escaped", [](const Value& x) { return x.is_markup(); }},
      {"mapping", [](const Value& x) { return x.is_dict(); }},
      // Jinja's undefined value acts as an empty container, and as a function that fails.
      {"iterable", [](const Value& x) { return x.is_undefined() || x.is_text() || x.is_dict() || x.is_list(); }},
      {"sequence",
       [](const Value& x) {
         return x.is_undefined() || x.is_text() || x.is_dict() || x.is_list(ListKind::list) ||
                x.is_list(ListKind::tuple);
       }},
      {"callable", [](const Value& x) { return x.is_undefined() || (x.is_object() && x.object().callable()); }},
      {"odd", [](const Value& x) { return equal(arithmetic("%", x, 2), 1); }},
      {"even", [](const Value& x) { return equal(arithmetic("%", x, 2), 0); }},
      {"lower", [](const Value& x) { return is_lower(to_text(x)); }},
      {"upper", [](const Value& x) { return is_upper(to_text(x)); }},
  };
  return table;
}

std::string_view comparison_symbol(std::string_view name) {
  static const std::map<std::string_view, std::string_view> symbols = {
      {"eq", "=="}, {"equalto", "=="}, {"==", "=="}, {"ne", "!="},         {"!=", "!="}, {"lt", "<"},
      {"<", "<"},   {"lessthan", "<"}, {"le", "<="}, {"<=", "<="},         {"gt", ">"},  {">", ">"},
      {"ge", ">="}, {">=", ">="},      {"in", "in"}, {"greaterthan", ">"},
  };
  const auto found = symbols.find(name);
  if (found == symbols.end()) fail("the test '{}' is not supported", name);
  return found->second;
}

}  // namespace

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const auto found = predicates().find(name); found != predicates().end()) {
    arguments.bind({});
    return found->second(value);
  }
  if (name == "divisibleby") return equal(arithmetic("%", value, arguments.bind({"num"}, 1)[0]), 0);
  if (name == "sameas") return !value.is_undefined() && value.shares_with(arguments.bind({"other"}, 1)[0]);
  const std::string_view symbol = comparison_symbol(name);
  return compare(symbol, value, arguments.bind({"other"}, 1)[0]);
}

}  // namespace planish::jinja
