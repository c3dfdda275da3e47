#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "planish/error.h"

namespace planish {

/// The network or the server failed or refused, so a cached copy is worth trying.
class RemoteError : public Error {
 public:
  using Error::Error;
};

/// A failure that may pass.
class TransientError : public RemoteError {
 public:
  explicit TransientError(const std::string& message, std::optional<uint64_t> seconds = {})
      : RemoteError(message), retry_after(seconds) {}

  std::optional<uint64_t> retry_after;
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name.
  std::string redirect;                        ///< The absolute address that a redirect leads to.

  /// Empty if there is none.
  std::string header(const std::string& name) const;
  std::optional<uint64_t> number(const std::string& name) const;
  bool ok() const { return status / 100 == 2; }
};

struct HttpRequest {
  std::string url;
  /// The longest wait for a connection or for more data.
  int timeout_seconds = 10;
  /// Asks for the body from this byte on. The server may send all of it instead.
  uint64_t offset = 0;
  /// Receives the body of a 2xx reply in pieces. Without it, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  /// Sees each redirect, and returns whether to follow it. Without it, all are followed.
  std::function<bool(const HttpResponse&)> on_redirect;
  /// The media type to ask for, or empty for any.
  std::string accept;
};

/// Speaks HTTP and HTTPS to one store, keeping connections open between requests.
class HttpClient {
 public:
  /// `token` goes only to the scheme, host and port of `home`.
  HttpClient(const std::string& home, const std::string& token, const char* scheme = "Bearer");

  /// Throws a TransientError for a broken connection, 408, 429 or 5xx, and returns any other reply.
  HttpResponse send(const HttpRequest& request);

 private:
  HttpResponse exchange(const HttpRequest& request, const std::string& url);

  std::string home_origin_;
  std::string authorization_;
  std::shared_ptr<void> curl_;
};

/// Percent-encodes `text` as one segment of a path.
std::string url_segment(std::string_view text);

/// Repeats `attempt` after a TransientError, with growing pauses, five times in all. The count starts afresh whenever
/// `work_done` has reached a new high.
void with_retries(const std::function<void()>& attempt, const std::function<uint64_t()>& work_done = {});

}  // namespace planish
