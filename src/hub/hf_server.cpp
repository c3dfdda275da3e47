#include "hub/hf_server.h"

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "hub/download.h"
#include "hub/http.h"

namespace planish {
namespace {

constexpr size_t kMaxEtagLength = 128;
constexpr uint64_t kMaxListingBytes = 64'000'000;

std::string unquoted_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// Files in Git LFS are tagged with their SHA-256, and the others with their Git object id.
Checksum checksum_of_etag(const std::string& etag) {
  if (is_hex(etag, 64)) return {Checksum::Kind::sha256, etag};
  return is_hex(etag, 40) ? Checksum{Checksum::Kind::git_blob_sha1, etag} : Checksum{};
}

class HttpHfServer final : public HfServer {
 public:
  HttpHfServer(HfSettings settings, HfName name, const std::string& token)
      : settings_(std::move(settings)),
        name_(std::move(name)),
        has_token_(!token.empty()),
        client_(settings_.endpoint, token) {}

  HfFileInfo describe(const std::string& revision, const std::string& file, bool patient) override {
    HfFileInfo info;
    const auto attempt = [&] { info = describe_once(revision, file); };
    patient ? with_retries(attempt) : attempt();
    return info;
  }

  std::set<std::string> list(const std::string& revision) override {
    std::string body;
    HttpRequest request{
        fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, name_.id, url_segment(revision)),
        settings_.metadata_timeout_seconds};
    request.on_body = [&](const HttpResponse&, std::string_view piece) {
      if (body.append(piece).size() > kMaxListingBytes) fail<RemoteError>("the list of files is too long");
    };
    std::set<std::string> files;
    try {
      client_.send(request);
      const Json model = Json::parse(body);
      for (const Json& file : model.at("siblings")) files.insert(file.at("rfilename").get<std::string>());
    } catch (const RemoteError&) {
      return {};
    } catch (const Json::exception&) {
      return {};
    }
    return files;
  }

  void fetch_blob(const std::string& file, const HfFileInfo& info, const HfCache& cache, uint64_t max_bytes) override {
    const Checksum checksum = checksum_of_etag(info.etag);
    if (checksum.kind == Checksum::Kind::none)
      warn(fmt::format("the server gives no checksum for {}, so only its size is checked", file));
    // The CDN's address expires, so every attempt starts again from the Hub's.
    download(client_, {.url = file_url(info.commit, file),
                       .label = file,
                       .destination = cache.blob(info.etag),
                       .partial = cache.partial_blob(info.etag),
                       .bytes = info.bytes,
                       .max_bytes = max_bytes,
                       .checksum = checksum,
                       .timeout_seconds = settings_.download_timeout_seconds,
                       .fail_refused = [&](const HttpResponse& response) { fail_refused(response, file); }});
  }

 private:
  std::string file_url(const std::string& revision, const std::string& file) const {
    std::string url = fmt::format("{}/{}/resolve/{}", settings_.endpoint, name_.id, url_segment(revision));
    for (const Path& part : Path(file)) url += "/" + url_segment(part.string());
    return url;
  }

  HfFileInfo describe_once(const std::string& revision, const std::string& file) {
    // The Hub describes a file as it redirects to it. The CDN's own etag is not a checksum of the file.
    HfFileInfo info;
    const auto learn = [&](const HttpResponse& response) {
      if (info.commit.empty()) info.commit = response.header("x-repo-commit");
      if (info.etag.empty()) info.etag = unquoted_etag(response.header("x-linked-etag"));
      if (!info.bytes) info.bytes = response.number("x-linked-size");
      return info.commit.empty() || info.etag.empty() || !info.bytes;
    };
    const HttpResponse response = client_.send(
        {.url = file_url(revision, file), .timeout_seconds = settings_.metadata_timeout_seconds, .on_redirect = learn});
    learn(response);
    const std::string code = response.header("x-error-code");
    if (response.status == 404 && code.empty() && info.etag.empty()) return {};
    if (code == "EntryNotFound") return {is_commit(info.commit) ? info.commit : ""};
    if (response.ok()) {
      if (info.etag.empty()) info.etag = unquoted_etag(response.header("etag"));
      if (!info.bytes) info.bytes = response.number("content-length");
    } else if (response.redirect.empty()) {
      fail_refused(response, file);
    }
    // A dot would let one blob pass for another's ".incomplete".
    const bool valid_etag = is_plain_word(info.etag, kMaxEtagLength) && info.etag.find('.') == std::string::npos;
    if (!valid_etag || !is_commit(info.commit) || (is_commit(revision) && info.commit != revision))
      fail<RemoteError>(
          "the server gave no valid {} for {}, so it is not a Hugging Face hub. Check HF_ENDPOINT, and that no "
          "proxy or login page is in the way.",
          valid_etag ? "commit" : "etag", file);
    return info;
  }

  [[noreturn]] void fail_refused(const HttpResponse& response, const std::string& file) const {
    const std::string code = response.header("x-error-code");
    std::string message = response.header("x-error-message").substr(0, 300);
    std::erase_if(message, [](unsigned char c) { return c < ' ' || c > '~'; });
    if (code == "RevisionNotFound")
      fail("{} has no revision '{}'. Check the branch, tag or commit after @.", name_.id, name_.revision);
    const std::string_view access =
        has_token_ ? "check that your token may read it" : "set HF_TOKEN to a token that may read it";
    if (code == "GatedRepo")
      fail<RemoteError>("the model is gated. Ask for access on its Hugging Face page, and {}.", access);
    if (response.status == 401 && has_token_ && message.starts_with("Invalid credentials"))
      fail<RemoteError>("Hugging Face rejected your token. Renew or remove it: it is in HF_TOKEN or {}.",
                        settings_.token_file.string());
    // Strangers get 401 for a missing model, so that private names stay secret.
    if (code == "RepoNotFound" || response.status == 401)
      fail<RemoteError>(
          "it was not found on the disk or on Hugging Face. Check the spelling or, if the model is private, {}.",
          access);
    fail<RemoteError>(
        "the server refused {} with HTTP {}{}. Check the model's name and that this network may fetch it or, if "
        "the model is private, {}.",
        file, response.status, message.empty() ? "" : " (" + message + ")", access);
  }

  HfSettings settings_;
  HfName name_;
  bool has_token_;
  HttpClient client_;
};

}  // namespace

std::unique_ptr<HfServer> connect_hf_server(const HfSettings& settings, const HfName& name) {
  return std::make_unique<HttpHfServer>(settings, name, settings.token());
}

}  // namespace planish
