#include "text/jinja/template.h"

#include "base/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/limits.h"
#include "text/jinja/parser.h"
#include "text/unicode.h"

namespace planish::jinja {

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail("it is longer than {} bytes", kMaxSourceBytes);
  if (const size_t valid = valid_utf8_length(source); valid < source.size())
    fail("the byte at offset {} is not valid UTF-8", valid);
  body_ = std::make_shared<Body>(parse(source));
}

std::string Template::render(const Dict& variables) const { return evaluate(*body_, variables); }

}  // namespace planish::jinja
