#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace planish::jinja {

/// Throws an Error that gives the line.
Body parse(std::string_view source);

}  // namespace planish::jinja
