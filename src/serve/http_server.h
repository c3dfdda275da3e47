#pragma once

#include <functional>
#include <memory>

#include "serve/api_error.h"
#include "serve/metrics.h"

namespace planish::serve {

/// The way back to one client. One thread at a time may use it, and no call waits.
class Exchange {
 public:
  virtual ~Exchange() = default;
  /// The client has left, or has had all of its answer.
  virtual bool is_over() const = 0;
  virtual void answer(std::string body, const char* content_type = "application/json") = 0;
  /// One of a stream of server-sent events. `data` has no line end.
  virtual void send_event(const std::string& data, bool is_last = false) = 0;
  /// As the status or, once a stream has begun, as its last event.
  virtual void refuse(const ApiError& error) = 0;
};

struct Route {
  bool is_post = false;
  /// With a slash at its end, it stands for all that start so.
  std::string path;
  /// `text` is a POST's body, or the rest of a GET's path. A GET must be quick. An Error that it throws is a 400.
  std::function<void(const std::string& text, const std::shared_ptr<Exchange>&)> handle;
  bool needs_key = true;
};

struct HttpSettings {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;
  /// Those whose pages may call it; "*" for all.
  std::vector<std::string> origins;
  /// POSTs that are not yet answered.
  int64_t most_requests = 256;
  /// For a request to arrive, for a client to take what was written, and for an idle connection.
  double patience_seconds = 30;
};

/// Keeps its limits, and lets through only those with the key. One thread serves all connections, and two more handle
/// POSTs.
class HttpServer {
 public:
  enum class Course : uint8_t { serve, drain, stop };

  /// Takes the port, or throws.
  HttpServer(const HttpSettings& settings, Metrics& metrics);
  ~HttpServer();

  std::string url() const;
  int port() const;
  bool is_local() const;
  /// Until now, clients are refused a connection, rather than left to wait for the model.
  void listen();
  /// Asks `course` now and then. To drain is to take no new request, and to return once all are answered.
  void run(std::vector<Route> routes, const std::function<Course()>& course);

 private:
  class Connection;
  class Reply;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace planish::serve
