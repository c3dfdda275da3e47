#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace planish::jinja {

struct Statement;

/// A Jinja template, with the settings and extensions that transformers uses for chat. Rendering is thread-safe.
class Template {
 public:
  explicit Template(std::string_view source);

  std::string render(const Dict& variables) const;

 private:
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace planish::jinja
