#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <exception>
#include <thread>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/units.h"

namespace planish {
namespace {

constexpr int kMaxRedirects = 20;
constexpr int kMaxAttempts = 5;
constexpr uint64_t kLongestPauseSeconds = 60;

// "https://host:443", or empty unless the address is a valid HTTP one.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return std::string(text ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

// One request and its reply, as libcurl's callbacks see them.
struct Exchange {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr failure;  // must not pass through C
  uint64_t ignored_bytes = 0;
  Stopwatch silence;
  bool timed_out = false;
  bool dropped = false;

  void read_head() {
    if (response.status != 0) return;
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    response.status = static_cast<int>(status);
    for (curl_header* header = nullptr; (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header));)
      response.headers[lower_case(header->name)] = header->value;
  }

  static size_t on_data(char* data, size_t, size_t bytes, void* self) {
    constexpr uint64_t kLongestIgnoredBody = 1 << 20;
    Exchange& exchange = *static_cast<Exchange*>(self);
    try {
      exchange.read_head();
      if (exchange.response.ok())
        exchange.request.on_body(exchange.response, {data, bytes});
      else
        exchange.dropped = (exchange.ignored_bytes += bytes) > kLongestIgnoredBody;
    } catch (...) {
      exchange.failure = std::current_exception();
    }
    exchange.silence = {};
    return exchange.failure || exchange.dropped ? 0 : bytes;
  }

  // libcurl's own low-speed limit averages over several seconds, so it notices a stall late.
  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    Exchange& exchange = *static_cast<Exchange*>(self);
    exchange.timed_out = exchange.silence.seconds() > exchange.request.timeout_seconds;
    return exchange.timed_out || interrupt_requested() ? 1 : 0;
  }
};

// libcurl reads none of the variables by which users name their company's certificates.
void trust_user_certificates(CURL* curl) {
  for (const char* name : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"})
    if (const auto file = environment(name)) curl_easy_setopt(curl, CURLOPT_CAINFO, file->c_str());
  if (const auto folder = environment("SSL_CERT_DIR")) curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<uint64_t> HttpResponse::number(const std::string& name) const {
  const std::string text = header(name);
  uint64_t value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  return parsed.ec == std::errc() && *parsed.ptr == '\0' ? std::optional(value) : std::nullopt;
}

HttpClient::HttpClient(const std::string& home, const std::string& token, const char* scheme)
    : home_origin_(origin_of(home)),
      authorization_(token.empty() ? "" : fmt::format("Authorization: {} {}", scheme, token)),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  PLANISH_CHECK(curl_);
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    HttpResponse response = exchange(request, url);
    if (response.status == 408 || response.status == 429 || response.status >= 500)
      throw TransientError(fmt::format("{} answered HTTP {}{}", origin_of(url), response.status,
                                       response.status == 429 ? ", too many requests" : ""),
                           response.number("retry-after"));
    if (response.redirect.empty() || (request.on_redirect && !request.on_redirect(response))) return response;
    url = response.redirect;
  }
  fail<RemoteError>("{} redirects more than {} times. Check the address.", origin_of(request.url), kMaxRedirects);
}

// Messages give only the origin, since an address may hold a password or a signature.
HttpResponse HttpClient::exchange(const HttpRequest& request, const std::string& url) {
  const std::string origin = origin_of(url);
  if (origin.empty()) fail<RemoteError>("'{:.100}' is not an http or https address. Check the server's address.", url);
  CURL* curl = curl_.get();
  Exchange exchange{curl, request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, fmt::format("planish/{}", planish_version()).c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Exchange::on_data);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Exchange::on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &exchange);
  if (request.offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
  trust_user_certificates(curl);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (origin == home_origin_ && !authorization_.empty()) curl_slist_append(headers.get(), authorization_.c_str());
  if (!request.accept.empty()) curl_slist_append(headers.get(), ("Accept: " + request.accept).c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());

  const CURLcode code = curl_easy_perform(curl);
  if (code == CURLE_OK) exchange.read_head();
  if (char* target = nullptr; curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &target) == CURLE_OK && target)
    exchange.response.redirect = target;
  curl_easy_reset(curl);  // forgets the pointers into this frame

  if (exchange.failure) std::rethrow_exception(exchange.failure);
  check_interrupt();
  if (code == CURLE_OK || exchange.dropped) return std::move(exchange.response);
  if (exchange.timed_out) fail<TransientError>("{} was silent for {} s", origin, request.timeout_seconds);
  const std::string_view cause = detail[0] ? detail.data() : curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
    fail<RemoteError>("cannot trust {}: {}. Install the CA certificates, or name your proxy's in SSL_CERT_FILE.",
                      origin, cause);
  fail<TransientError>("the connection to {} failed: {}", origin, cause);
}

std::string url_segment(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(curl_easy_escape(nullptr, std::string(text).c_str(), 0),
                                                            curl_free);
  PLANISH_CHECK(escaped);
  return escaped.get();
}

void with_retries(const std::function<void()>& attempt, const std::function<uint64_t()>& work_done) {
  uint64_t most_work = work_done ? work_done() : 0;
  for (int failures = 1;; ++failures) {
    try {
      return attempt();
    } catch (const TransientError& error) {
      if (work_done && work_done() > most_work) {
        most_work = work_done();
        failures = 1;
      }
      if (failures == kMaxAttempts)
        fail<RemoteError>("{}. Check the network, or try again later; a download resumes.", error.what());
      const double pause = error.retry_after ? static_cast<double>(std::min(*error.retry_after, kLongestPauseSeconds))
                                             : 0.25 * (1 << failures);
      note(fmt::format("{}; trying again in {}", error.what(), duration_text(pause)));
      for (const Stopwatch watch; watch.seconds() < pause; check_interrupt())
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }
}

}  // namespace planish
