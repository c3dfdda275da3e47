#include "text/jinja/loop.h"

#include "base/error.h"

namespace planish::jinja {

Loop::Loop(const Value& source, std::function<bool(const Value&)> accepts)
    : items_(source.iterate()),
      memory_(items_.size() * sizeof(Value)),
      accepts_(std::move(accepts)),
      depth_(source.depth() + 1) {}

bool Loop::reach(int64_t index) {
  while (accepted_ <= index && examined_ < items_.size()) {
    const Value item = items_[examined_++];
    if (!accepts_ || accepts_(item)) items_[accepted_++] = item;
  }
  return index < accepted_;
}

Value Loop::attribute(std::string_view name) {
  if (name == "index0") return index_;
  if (name == "index") return index_ + 1;
  if (name == "first") return index_ == 0;
  if (name == "last") return !reach(index_ + 1);
  if (name == "previtem") return index_ > 0 ? items_[index_ - 1] : Value::undefined("there is no previous item");
  if (name == "nextitem") return reach(index_ + 1) ? items_[index_ + 1] : Value::undefined("there is no next item");
  if (name == "depth0") return 0;
  if (name == "depth") return 1;
  if (name == "cycle") {
    return Value::function([index = index_](const Arguments& arguments) {
      if (arguments.positional.empty()) fail("loop.cycle has nothing to cycle through");
      return arguments.positional[index % arguments.positional.size()];
    });
  }
  if (name != "length" && name != "revindex" && name != "revindex0") return Object::attribute(name);
  reach(INT64_MAX);
  return accepted_ - (name == "length" ? 0 : name == "revindex" ? index_ : index_ + 1);
}

}  // namespace planish::jinja
