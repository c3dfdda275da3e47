#pragma once

#include <string>
#include <string_view>

#include "convert/ollama/go_lexer.h"

namespace planish {

/// A Jinja literal.
std::string jinja_string(std::string_view text);

/// Whether an action reads a field of that name.
bool mentions_field(const std::vector<GoPiece>& pieces, std::string_view field);

/// The body of a Jinja macro that prints what the Go template does, for the data in `root`. With a `last_field`, it
/// prints nothing that follows the first action to print that field. A function that planish lacks raises an exception
/// if it is reached. Throws if the template is malformed.
std::string jinja_of_go(const std::vector<GoPiece>& pieces, std::string_view last_field = {});

}  // namespace planish
