#pragma once

#include "serve/request_fields.h"

namespace planish::serve {

/// A request's `messages`, as chat templates expect them: each content one string, and each call's arguments an object.
OrderedJson read_chat_messages(RequestFields& request);

}  // namespace planish::serve
