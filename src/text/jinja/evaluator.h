#pragma once

#include <string>

#include "text/jinja/syntax.h"

namespace planish::jinja {

/// Renders within the limits of limits.h. Throws an Error that gives the line.
std::string evaluate(const Body& body, const Dict& variables);

}  // namespace planish::jinja
