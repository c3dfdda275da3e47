#pragma once

#include "serve/http_server.h"

// Who may call the server.

namespace planish::serve {

bool allows_origin(const HttpSettings& settings, const std::string& origin);
/// By the value of its Authorization header. All are if the server has no key.
bool is_authorized(const HttpSettings& settings, std::string_view authorization);

}  // namespace planish::serve
