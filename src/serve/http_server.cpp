#include "serve/http_server.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <charconv>
#include <set>
#include <sstream>

#include "base/progress.h"
#include "base/strings.h"
#include "serve/access.h"

namespace planish::serve {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr uint64_t kMostBodyBytes = 8'000'000;
constexpr uint32_t kMostHeaderBytes = 16'384;
constexpr size_t kMostConnections = 512;
// Further ones are told so, up to here. The usual limit of open files is 1,024.
constexpr size_t kMostSockets = 900;
constexpr size_t kMostBytesAhead = 65'536;
constexpr size_t kMostUnreadBytes = 64'000'000;
constexpr double kLingerSeconds = 2;
constexpr std::chrono::milliseconds kTick(50);

std::string percent_decoded(std::string text) {
  for (size_t at = 0; at + 2 < text.size(); ++at)
    if (uint8_t byte = 0;
        text[at] == '%' && std::from_chars(&text[at + 1], &text[at + 3], byte, 16).ptr == &text[at + 3])
      text.replace(at, 3, 1, static_cast<char>(byte));
  return text;
}

/// Some or all of a response.
struct ResponsePart {
  int status = 200;
  const char* content_type = "application/json";
  std::string body;
  bool is_stream = false;
  bool is_last = true;
};

ResponsePart refusal(const ApiError& error) { return {.status = error.status, .body = error.body()}; }

}  // namespace

struct HttpServer::State {
  State(HttpSettings given, Metrics& figures) : settings(std::move(given)), metrics(figures) {}

  void accept();
  void tick(const std::function<Course()>& course);

  HttpSettings settings;
  Metrics& metrics;
  std::vector<Route> routes;
  std::atomic<int64_t> requests = 0;
  asio::io_context io{1};
  tcp::acceptor acceptor{io};
  tcp::endpoint endpoint;
  asio::steady_timer ticker{io};
  asio::thread_pool handlers{2};
  std::set<std::shared_ptr<Connection>> connections;
  bool is_accepting = false;
};

class HttpServer::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(State& server, tcp::socket socket) : server_(server), socket_(std::move(socket)) {
    ErrorCode ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    std::ignore = socket_.non_blocking(true, ignored);
  }

  void start() {
    reset();
    if (server_.connections.size() <= kMostConnections) return read_header();
    refuse_and_close(
        {503, fmt::format("the server has its limit of {} connections. Try again soon.", kMostConnections)});
  }

  void send(const ResponsePart& part) {
    if (!socket_.is_open()) return;
    if (queued_.size() > kMostUnreadBytes) return close();
    const bool is_chunked = part.is_stream && parser_->get().version() != 10;
    if (part.is_stream && !is_chunked) keeps_alive_ = false;
    if (!std::exchange(has_begun_, true)) queued_ += header_for(part, is_chunked);
    if (is_chunked)
      queued_ += fmt::format("{:x}\r\n{}\r\n{}", part.body.size(), part.body, part.is_last ? "0\r\n\r\n" : "");
    else if (parser_->get().method() != http::verb::head)
      queued_ += part.body;
    has_ended_ = part.is_last;
    if (writing_.empty()) write();
  }

  void check_time(bool is_draining) {
    const bool is_idle = phase_ == Phase::reading && !parser_->got_some() && buffer_.size() == 0;
    const bool is_late = deadline_ && waited_.seconds() > *deadline_;
    if (is_late && phase_ == Phase::reading && !is_idle) {
      ErrorCode ignored;
      std::ignore = socket_.cancel(ignored);
      refuse_and_close(
          {408, fmt::format("the request did not arrive within {:g} seconds. Send it in one go.", *deadline_)});
    } else if (is_late || (is_idle && is_draining && !has_input())) {
      close();
    }
  }

  void close() {
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
    if (is_over_ && !is_over_->exchange(true)) ++server_.metrics.abandoned;
    server_.connections.erase(shared_from_this());
    server_.metrics.connections = std::ssize(server_.connections);
  }

 private:
  enum class Phase : uint8_t { reading, answering, closing };

  /// A handler that keeps the connection alive, and does nothing if that has moved on.
  template <class Body>
  auto then(Body body) {
    return [this, self = shared_from_this(), turn = turn_, body](const ErrorCode& error, size_t = 0) {
      if (turn == turn_ && socket_.is_open()) body(error);
    };
  }

  void enter(Phase phase, std::optional<double> seconds) {
    phase_ = phase;
    ++turn_;
    allow(seconds);
  }

  void allow(std::optional<double> seconds) {
    deadline_ = seconds;
    waited_ = {};
  }

  bool has_input() {
    ErrorCode ignored;
    return socket_.available(ignored) > 0;
  }

  std::string field(http::field name) const { return std::string(parser_->get()[name]); }

  void reset() {
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(kMostBodyBytes);
    has_begun_ = has_ended_ = keeps_alive_ = false;
    origin_.clear();
    is_over_.reset();
    enter(Phase::reading, server_.settings.patience_seconds);
  }

  void read_header() {
    http::async_read_header(socket_, buffer_, *parser_, then([this](const ErrorCode& error) {
                              if (error) return fail_to_read(error);
                              try {
                                read_body(screen());
                              } catch (const ApiError& refused) {
                                if (parser_->is_done()) return answer_at_once(refusal(refused));
                                refuse_and_close(refused);
                              }
                            }));
  }

  void fail_to_read(const ErrorCode& error) {
    if (error == http::error::body_limit)
      refuse_and_close({413, fmt::format("the body has more than {} bytes. Send less at once.", kMostBodyBytes)});
    else if (error == http::error::header_limit || error == http::error::buffer_overflow)
      refuse_and_close({431, fmt::format("the header has more than {} bytes. Shorten it.", kMostHeaderBytes)});
    else if (error.category() == make_error_code(http::error::end_of_stream).category() &&
             error != http::error::end_of_stream)
      refuse_and_close({400, fmt::format("the request is not valid HTTP: {}.", error.message())});
    else
      close();
  }

  std::string path() const {
    const std::string target(parser_->get().target());
    return target.substr(0, target.find('?'));
  }

  /// By the header alone, so that a refused body is never held. Null for a browser's preflight.
  const Route* screen() {
    const HttpSettings& settings = server_.settings;
    if (const std::string origin = field(http::field::origin); !origin.empty()) {
      if (!allows_origin(settings, origin))
        throw ApiError(403, "pages of this origin may not call the server. Start it with --allow-origin.");
      origin_ = origin;
      if (parser_->get().method() == http::verb::options) return nullptr;
    }
    const auto route = std::ranges::find_if(server_.routes, [path = path()](const Route& one) {
      return one.path.ends_with('/') ? path.starts_with(one.path) : path == one.path;
    });
    const bool is_known = route != server_.routes.end();
    if ((!is_known || route->needs_key) && !is_authorized(settings, field(http::field::authorization)))
      throw ApiError(401, "the API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.", "",
                     "invalid_api_key");
    if (!is_known) throw ApiError(404, fmt::format("there is no route {}. The API is under /v1.", printable(path())));
    const http::verb method = parser_->get().method();
    if (route->is_post ? method != http::verb::post : method != http::verb::get && method != http::verb::head)
      throw ApiError(405, fmt::format("{} takes only {}.", route->path, allowed_ = route->is_post ? "POST" : "GET"));
    if (!field(http::field::content_encoding).empty() && field(http::field::content_encoding) != "identity")
      throw ApiError(415, "the body is compressed. Send it as plain JSON.");
    if (!server_.acceptor.is_open()) throw ApiError(503, "the server is shutting down.");
    return &*route;
  }

  void read_body(const Route* route) {
    if (parser_->is_done()) return dispatch(route);
    if (ErrorCode ignored; lower_case(field(http::field::expect)) == "100-continue")
      asio::write(socket_, asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")), ignored);
    http::async_read(socket_, buffer_, *parser_,
                     then([this, route](const ErrorCode& error) { error ? fail_to_read(error) : dispatch(route); }));
  }

  void answer_at_once(const ResponsePart& part) {
    keeps_alive_ = parser_->keep_alive();
    enter(Phase::answering, {});
    send(part);
  }

  void refuse_and_close(const ApiError& error) {
    enter(Phase::answering, {});
    send(refusal(error));
  }

  void dispatch(const Route* route);

  // Reads on while the answer is made, since nothing else shows that a client has left.
  void watch() {
    socket_.async_wait(tcp::socket::wait_read, then([this](ErrorCode error) {
                         if (phase_ == Phase::closing) buffer_.clear();
                         if (!error) buffer_.commit(socket_.read_some(buffer_.prepare(kMostBytesAhead / 2), error));
                         if (error && error != asio::error::would_block) return close();
                         if (phase_ == Phase::closing || buffer_.size() <= kMostBytesAhead / 2) watch();
                       }));
  }

  std::string header_for(const ResponsePart& part, bool is_chunked) {
    ++server_.metrics.responses.at(part.status);
    keeps_alive_ &= server_.acceptor.is_open();
    http::response<http::empty_body> head(static_cast<http::status>(part.status),
                                          parser_->get().version() == 10 ? 10 : 11);
    head.keep_alive(keeps_alive_);
    head.set(http::field::content_type, part.content_type);
    head.set(http::field::cache_control, "no-store");
    head.set("X-Content-Type-Options", "nosniff");
    if (is_chunked) head.chunked(true);
    if (!part.is_stream) head.content_length(part.body.size());
    if (part.status == 401) head.set(http::field::www_authenticate, "Bearer");
    if (part.status == 405) head.set(http::field::allow, allowed_);
    if (part.status == 429 || part.status == 503) head.set(http::field::retry_after, "1");
    if (!origin_.empty()) {
      head.set(http::field::access_control_allow_origin, origin_);
      head.set(http::field::access_control_allow_headers, field(http::field::access_control_request_headers));
    }
    return (std::ostringstream() << head.base()).str();
  }

  void write() {
    writing_ = std::exchange(queued_, {});
    written_ = 0;
    write_some();
  }

  void write_some() {
    allow(server_.settings.patience_seconds);
    socket_.async_write_some(asio::buffer(writing_) + written_,
                             [this, self = shared_from_this()](const ErrorCode& error, size_t bytes) {
                               if (error) return close();
                               written_ += bytes;
                               if (written_ < writing_.size()) return write_some();
                               std::string().swap(writing_);
                               allow({});
                               if (!queued_.empty()) return write();
                               if (has_ended_) finish();
                             });
  }

  void finish() {
    if (keeps_alive_) {
      reset();
      return read_header();
    }
    // Closing on unread input would reset the connection, and the client might lose the response.
    ErrorCode ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    enter(Phase::closing, kLingerSeconds);
    watch();
  }

  State& server_;
  tcp::socket socket_;
  boost::beast::flat_buffer buffer_{2 * kMostBytesAhead};
  std::optional<http::request_parser<http::string_body>> parser_;
  Phase phase_ = Phase::reading;
  uint64_t turn_ = 0;
  Stopwatch waited_;
  std::optional<double> deadline_;
  std::string origin_;
  const char* allowed_ = "";
  std::shared_ptr<std::atomic<bool>> is_over_;
  std::string queued_;
  std::string writing_;
  size_t written_ = 0;
  bool has_begun_ = false;
  bool has_ended_ = false;
  bool keeps_alive_ = false;
};

class HttpServer::Reply final : public Exchange {
 public:
  Reply(State& server, std::weak_ptr<Connection> connection, std::shared_ptr<std::atomic<bool>> is_over, bool is_post)
      : server_(server), connection_(std::move(connection)), is_over_(std::move(is_over)), is_counted_(is_post) {
    server_.requests += is_counted_;
  }
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;
  ~Reply() override { server_.requests -= is_counted_; }

  bool is_over() const override { return *is_over_; }
  void answer(std::string body, const char* content_type) override { send({200, content_type, std::move(body)}); }
  void send_event(const std::string& data, bool is_last) override {
    is_stream_ = true;
    send({200, "text/event-stream", "data: " + data + "\n\n", true, is_last});
  }
  void refuse(const ApiError& error) override {
    if (error.status == 500 && !is_over()) warn(fmt::format("a request failed: {}", error.what()));
    is_stream_ ? send_event(error.body(), true) : send(refusal(error));
  }

 private:
  void send(ResponsePart part) {
    if (part.is_last ? is_over_->exchange(true) : is_over()) return;
    if (part.is_last && std::exchange(is_counted_, false)) {
      --server_.requests;
      server_.metrics.duration.add(age_.seconds());
    }
    asio::post(server_.io, [connection = connection_, part = std::move(part)] {
      if (const std::shared_ptr<Connection> open = connection.lock()) open->send(part);
    });
  }

  State& server_;
  std::weak_ptr<Connection> connection_;
  std::shared_ptr<std::atomic<bool>> is_over_;
  bool is_counted_;
  bool is_stream_ = false;
  Stopwatch age_;
};

void HttpServer::Connection::dispatch(const Route* route) {
  if (!route) return answer_at_once({.content_type = "text/plain"});
  std::string text = std::exchange(parser_->get().body(), {});
  if (const int64_t most = server_.settings.most_requests; route->is_post && server_.requests >= most)
    return answer_at_once(refusal(
        {429, fmt::format("the server has its limit of {} open requests. Try again soon.", most), "", "queue_full"}));
  keeps_alive_ = parser_->keep_alive();
  enter(Phase::answering, {});
  if (buffer_.size() <= kMostBytesAhead) watch();
  is_over_ = std::make_shared<std::atomic<bool>>(false);
  auto handle = [route, text = route->is_post ? std::move(text) : percent_decoded(path().substr(route->path.size())),
                 reply = std::make_shared<Reply>(server_, weak_from_this(), is_over_, route->is_post)] {
    try {
      if (!reply->is_over()) route->handle(text, reply);
    } catch (const std::exception& error) {
      reply->refuse(ApiError::from(error, dynamic_cast<const Error*>(&error) ? 400 : 500));
    }
  };
  route->is_post ? asio::post(server_.handlers, std::move(handle)) : handle();
}

void HttpServer::State::accept() {
  if (is_accepting || !acceptor.is_open() || connections.size() >= kMostSockets) return;
  is_accepting = true;
  acceptor.async_accept([this](const ErrorCode& error, tcp::socket socket) {
    is_accepting = false;
    if (error) return;  // as when files run out; the next tick tries again
    const auto connection = std::make_shared<Connection>(*this, std::move(socket));
    connections.insert(connection);
    metrics.connections = std::ssize(connections);
    connection->start();
    accept();
  });
}

void HttpServer::State::tick(const std::function<Course()>& course) {
  const Course now = course();
  if (now != Course::serve) acceptor.close();
  for (const std::shared_ptr<Connection>& connection : std::vector(connections.begin(), connections.end()))
    now == Course::stop ? connection->close() : connection->check_time(now == Course::drain);
  if (now != Course::serve && connections.empty()) return io.stop();
  accept();
  ticker.expires_after(kTick);
  ticker.async_wait([this, &course](const ErrorCode&) { tick(course); });
}

HttpServer::HttpServer(const HttpSettings& settings, Metrics& metrics)
    : state_(std::make_unique<State>(settings, metrics)) {
  tcp::acceptor& acceptor = state_->acceptor;
  try {
    const tcp::endpoint wanted =
        *tcp::resolver(state_->io).resolve(settings.host, std::to_string(settings.port)).begin();
    acceptor.open(wanted.protocol());
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    acceptor.bind(wanted);
    state_->endpoint = acceptor.local_endpoint();
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on port {} of '{}': {}. Choose another --port or --host.", settings.port,
         printable(settings.host), error.code().message());
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return "http://" + (std::ostringstream() << state_->endpoint).str(); }
int HttpServer::port() const { return state_->endpoint.port(); }
bool HttpServer::is_local() const { return state_->endpoint.address().is_loopback(); }

void HttpServer::listen() {
  ErrorCode error;
  std::ignore = state_->acceptor.listen(tcp::acceptor::max_listen_connections, error);
  if (error) fail("cannot listen on {}: {}. Choose another --port.", url(), error.message());
}

void HttpServer::run(std::vector<Route> routes, const std::function<Course()>& course) {
  state_->routes = std::move(routes);
  asio::post(state_->io, [&] { state_->tick(course); });
  while (!state_->io.stopped()) {
    try {
      state_->io.run();
    } catch (const std::exception& error) {
      warn(fmt::format("a connection failed: {}", error.what()));
    }
  }
  state_->handlers.join();
}

}  // namespace planish::serve
