#pragma once

#include <functional>

#include "text/jinja/limits.h"
#include "text/jinja/value.h"

namespace planish::jinja {

/// The state of a `for`, and its variable `loop`.
class Loop final : public Object {
 public:
  /// `accepts` may be empty. It sees each item as late as possible, since the body may change its answer.
  Loop(const Value& source, std::function<bool(const Value&)> accepts);

  /// Moves to the next item, if there is one.
  bool advance() { return reach(++index_); }
  Value current() const { return items_[index_]; }
  /// A template can keep `loop` beyond its end, when `accepts` must no longer be called.
  void close() { examined_ = items_.size(); }

  Value attribute(std::string_view name) override;
  int depth() const override { return depth_; }

 private:
  /// Whether at least `index` + 1 items are accepted.
  bool reach(int64_t index);

  Value::List items_;  // the accepted ones are moved to the front
  Reservation memory_;
  std::function<bool(const Value&)> accepts_;
  int depth_;
  size_t examined_ = 0;
  int64_t accepted_ = 0;
  int64_t index_ = -1;
};

}  // namespace planish::jinja
