#include "text/jinja/evaluator.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/limits.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"

namespace planish::jinja {
namespace {

/// The variables of the template, of one pass through a loop, or of one call of a macro. An `if` has none of its own.
struct Scope {
  std::shared_ptr<Scope> outer;
  std::map<std::string, Value, std::less<>> variables;
};
using ScopePointer = std::shared_ptr<Scope>;

ScopePointer scope_inside(const ScopePointer& outer) { return std::make_shared<Scope>(Scope{outer}); }

/// The one thing that a template may change, and so its way to carry a result out of a loop.
class Namespace final : public Object {
 public:
  explicit Namespace(Scope& fields) : fields_(fields) {}

  void set(const std::string& name, Value value) { fields_.variables[name] = std::move(value); }
  Value attribute(std::string_view name) override {
    const auto found = fields_.variables.find(name);
    return found == fields_.variables.end() ? Object::attribute(name) : found->second;
  }

 private:
  Scope& fields_;
};

class Evaluator {
 public:
  Evaluator() = default;
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  ~Evaluator() {
    for (Retained& retained : retained_) retained.scope->variables.clear();
  }

  std::string render(const Body& body, const Dict& variables) {
    const ScopePointer scope = scope_inside(nullptr);
    for (const auto& [name, value] : variables) scope->variables[name.text()] = value;
    try {
      run(body, scope);
    } catch (const Error& error) {
      fail("line {}: {}", line_, error.what());
    }
    return std::move(output_);
  }

 private:
  using Kind = Expression::Kind;

  struct Retained {
    explicit Retained(ScopePointer kept) : scope(std::move(kept)), memory(256 * (1 + scope->variables.size())) {}
    ScopePointer scope;
    Reservation memory;
  };

  /// Macros and namespaces can form cycles and long chains, so their scopes are kept, and emptied at the end.
  Scope& retain(const ScopePointer& scope) { return *retained_.emplace_back(scope).scope; }

  void write(const Value& value) {
    output_ += to_text(value);
    check_size(output_.size());
  }

  /// Takes back what was written from `start` on.
  Value written_since(size_t start) {
    Value text = output_.substr(start);
    output_.resize(start);
    return text;
  }

  Flow run(const Body& body, const ScopePointer& scope) {
    const Descent descent(depth_, kMaxCallDepth);
    for (const Statement& statement : body) {
      spend_steps(1);
      const Flow flow = std::visit([&](const auto& node) { return execute(node, scope); }, statement.node);
      if (flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  static Flow execute(Flow flow, const ScopePointer& /*scope*/) { return flow; }

  Flow execute(const Print& print, const ScopePointer& scope) {
    write(value_of(print.value, scope));
    return Flow::onward;
  }

  Flow execute(const If& choice, const ScopePointer& scope) {
    for (size_t branch = 0; branch < choice.bodies.size(); ++branch) {
      if (branch == choice.conditions.size() || value_of(choice.conditions[branch], scope).truthy())
        return run(choice.bodies[branch], scope);
    }
    return Flow::onward;
  }

  Flow execute(const For& statement, const ScopePointer& scope) {
    const auto scope_for = [this, &statement, &scope](const Value& item) {
      spend_steps(2);
      ScopePointer inner = scope_inside(scope);
      assign(statement.target, item, inner);
      return inner;
    };
    std::function<bool(const Value&)> accepts;
    if (statement.condition)
      accepts = [&](const Value& item) { return value_of(*statement.condition, scope_for(item)).truthy(); };
    const auto loop = std::make_shared<Loop>(value_of(statement.items, scope), std::move(accepts));

    bool completed_a_pass = false;  // Jinja runs `else` after a first pass that `break` cut short, too.
    for (Flow flow = Flow::onward; flow != Flow::leave_loop && loop->advance();) {
      const ScopePointer inner = scope_for(loop->current());
      inner->variables["loop"] = Value(loop);
      flow = run(statement.body, inner);
      completed_a_pass = completed_a_pass || flow == Flow::onward;
    }
    loop->close();
    return completed_a_pass ? Flow::onward : run(statement.otherwise, scope_inside(scope));
  }

  Flow execute(const Set& set, const ScopePointer& scope) {
    assign(set.target, value_of(set.value, scope), scope);
    return Flow::onward;
  }

  Flow execute(const Capture& capture, const ScopePointer& scope) {
    const size_t start = output_.size();
    const Flow flow = run(capture.body, scope_inside(scope));
    block_text_ = written_since(start);
    if (flow != Flow::onward) return flow;
    const Value value = value_of(capture.value, scope);
    capture.target ? assign(*capture.target, value, scope) : write(value);
    return Flow::onward;
  }

  Flow execute(const With& with, const ScopePointer& scope) {
    const ScopePointer inner = scope_inside(scope);
    for (const Set& set : with.assignments) assign(set.target, value_of(set.value, scope), inner);
    return run(with.body, inner);
  }

  Flow execute(const Macro& macro, const ScopePointer& scope) {
    scope->variables[macro.name] = closure(macro, scope);
    return Flow::onward;
  }

  Flow execute(const CallBlock& block, const ScopePointer& scope) {
    const Value function = value_of(block.call.operands[0], scope);
    Arguments arguments = arguments_of(block.call, scope);
    arguments.named.emplace_back("caller", closure(block.caller, scope));
    write(function.object().call(arguments));
    return Flow::onward;
  }

  void assign(const Expression& target, const Value& value, const ScopePointer& scope) {
    if (target.kind == Kind::variable) {
      scope->variables[target.name] = value;
    } else if (target.kind == Kind::attribute) {
      const Value owner = value_of(target.operands[0], scope);
      auto* fields = owner.is_object() ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
      if (fields == nullptr) owner.wrong_type("a namespace");
      fields->set(target.name, value);
    } else {
      const Value::List items = value.iterate();
      if (items.size() != target.operands.size())
        fail("{} values are unpacked into {} names", items.size(), target.operands.size());
      for (size_t at = 0; at < items.size(); ++at) assign(target.operands[at], items[at], scope);
    }
  }

  Value closure(const Macro& macro, const ScopePointer& scope) {
    for (ScopePointer kept = scope; kept; kept = kept->outer) retain(kept);
    return Value::function([this, &macro, scope](const Arguments& arguments) {
      const ScopePointer inner = scope_inside(scope);
      bind_parameters(macro, arguments, inner);
      const size_t start = output_.size();
      run(macro.body, inner);
      return written_since(start);
    });
  }

  void bind_parameters(const Macro& macro, const Arguments& arguments, const ScopePointer& scope) {
    auto& variables = scope->variables;
    spend_steps(static_cast<int64_t>(macro.parameters.size() * (1 + arguments.named.size())));
    Value::List varargs;
    for (size_t at = 0; at < arguments.positional.size(); ++at)
      (at < macro.parameters.size() ? variables[macro.parameters[at]] : varargs.emplace_back()) =
          arguments.positional[at];
    if (!varargs.empty() && !macro.uses_varargs) fail("the macro '{}' is given too many arguments", macro.name);

    Dict kwargs;
    for (const auto& [name, value] : arguments.named) {
      const bool is_parameter = name == "caller" || std::ranges::count(macro.parameters, name) > 0;
      if (is_parameter && variables.emplace(name, value).second) continue;
      if (!macro.uses_kwargs) fail("the macro '{}' does not expect the argument '{}'", macro.name, name);
      kwargs.set(name, value);
    }
    if (macro.uses_varargs) variables["varargs"] = Value(std::move(varargs), ListKind::tuple);
    if (macro.uses_kwargs) variables["kwargs"] = std::move(kwargs);

    for (size_t at = 0; at < macro.parameters.size(); ++at) {
      const std::string& name = macro.parameters[at];
      if (variables.contains(name)) continue;
      variables[name] = Value::undefined(fmt::format("the argument '{}' is not given", name));
      if (macro.defaults[at]) variables[name] = value_of(*macro.defaults[at], scope);
    }
  }

  Value look_up(const std::string& name, const Scope* scope) {
    for (; scope != nullptr; scope = scope->outer.get())
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
    if (name == "namespace") {
      return Value::function([this](const Arguments& arguments) {
        const ScopePointer fields = scope_inside(nullptr);
        for (const auto& [key, value] : dict_from(arguments)) fields->variables[key.text()] = value;
        return Value(std::make_shared<Namespace>(retain(fields)));
      });
    }
    if (std::optional<Value> global = find_global(name)) return *std::move(global);
    return Value::undefined(fmt::format("'{}' is undefined", name));
  }

  Arguments arguments_of(const Expression& call, const ScopePointer& scope) {
    Arguments arguments;
    for (size_t at = 0; at < call.labels.size(); ++at) {
      Value value = value_of(call.operands[at + 1], scope);
      if (call.labels[at].empty()) {
        arguments.positional.push_back(std::move(value));
      } else {
        arguments.named.emplace_back(call.labels[at], std::move(value));
      }
    }
    return arguments;
  }

  /// Evaluates what does not need all of its operands, or needs them as arguments.
  Value value_of(const Expression& node, const ScopePointer& scope) {
    const Descent descent(depth_, kMaxCallDepth);
    spend_steps(1);
    line_ = node.line;
    const auto operand = [&](size_t index) { return value_of(node.operands[index], scope); };
    switch (node.kind) {
      case Kind::constant:
        return node.constant;
      case Kind::variable:
        return look_up(node.name, scope.get());
      case Kind::block_text:
        return block_text_;
      case Kind::conditional:
        return operand(operand(1).truthy() ? 0 : 2);
      case Kind::logical_and:
      case Kind::logical_or: {
        Value left = operand(0);
        return left.truthy() == (node.kind == Kind::logical_or) ? left : operand(1);
      }
      case Kind::comparison: {
        Value left = operand(0);
        for (size_t at = 0; at < node.labels.size(); ++at) {
          Value right = operand(at + 1);
          if (!compare(node.labels[at], left, right)) return false;
          left = std::move(right);
        }
        return true;
      }
      case Kind::call:
      case Kind::filter:
      case Kind::test: {
        const Value subject = operand(0);
        const Arguments arguments = arguments_of(node, scope);
        if (node.kind == Kind::call) return subject.object().call(arguments);
        if (node.kind == Kind::test) return apply_test(node.name, subject, arguments);
        return apply_filter(node.name, subject, arguments);
      }
      default: {
        Value::List operands;
        operands.reserve(node.operands.size());
        for (const Expression& one : node.operands) operands.push_back(value_of(one, scope));
        return apply(node, std::move(operands));
      }
    }
  }

  static Value apply(const Expression& node, Value::List operands) {
    switch (node.kind) {
      case Kind::attribute:
        return get_attribute(operands[0], node.name);
      case Kind::item:
        return get_item(operands[0], operands[1]);
      case Kind::slice:
        return get_slice(operands[0], operands[1], operands[2], operands[3]);
      case Kind::arithmetic:
        return arithmetic(node.name, operands[0], operands[1]);
      case Kind::unary:
        if (node.name == "not") return !operands[0].truthy();
        if (!operands[0].is_number()) operands[0].wrong_type("a number");
        return arithmetic("*", operands[0], node.name == "-" ? -1 : 1);
      case Kind::dict: {
        Dict dict;
        for (size_t at = 0; at < operands.size(); at += 2) dict.set(operands[at], operands[at + 1]);
        return dict;
      }
      default:
        return {std::move(operands), node.kind == Kind::tuple ? ListKind::tuple : ListKind::list};
    }
  }

  Meter meter_;
  std::deque<Retained> retained_;
  std::string output_;
  Value block_text_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string evaluate(const Body& body, const Dict& variables) { return Evaluator().render(body, variables); }

}  // namespace planish::jinja
