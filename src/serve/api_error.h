#pragma once

#include "base/error.h"
#include "base/json.h"

namespace planish::serve {

/// Why a request gets no answer, in the terms of OpenAI's errors.
class ApiError : public Error {
 public:
  ApiError(int http_status, const std::string& message, std::string field = "", std::string short_code = "")
      : Error(message), status(http_status), param(std::move(field)), code(std::move(short_code)) {}

  /// Anything but an ApiError gets `status`.
  static ApiError from(const std::exception& error, int status) {
    const auto* own = dynamic_cast<const ApiError*>(&error);
    return own ? *own : ApiError(status, error.what());
  }

  std::string body() const {
    const auto or_null = [](const std::string& text) { return text.empty() ? OrderedJson() : OrderedJson(text); };
    const char* type = status >= 500 ? "server_error" : status == 429 ? "rate_limit_error" : "invalid_request_error";
    return json_text(OrderedJson{
        {"error", {{"message", what()}, {"type", type}, {"param", or_null(param)}, {"code", or_null(code)}}}});
  }

  int status;
  std::string param;
  std::string code;
};

}  // namespace planish::serve
