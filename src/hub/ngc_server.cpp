#include <openssl/evp.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/system.h"
#include "hub/ngc.h"
#include "hub/store_cache.h"

namespace planish {
namespace {

constexpr int kMaxNgcPages = 100;
// An exchanged token expires within minutes.
constexpr double kNgcTokenSeconds = 120;

std::string ngc_address(const char* variable, const char* usual) {
  const std::string address = environment(variable).value_or(usual);
  return address.substr(0, address.find_last_not_of('/') + 1);
}

// A line break in it would start another header.
std::string without_spaces(std::string secret) {
  std::erase_if(secret, [](unsigned char c) { return c <= ' '; });
  return secret;
}

[[noreturn]] void fail_ngc(const HttpResponse& response, bool has_key) {
  if (response.status == 401 || response.status == 403)
    fail<RemoteError>(
        "NGC refused {} with HTTP {}. Set NGC_API_KEY to a key that may read this model, and accept its terms on NGC.",
        has_key ? "your key" : "a guest", response.status);
  fail<RemoteError>("NGC answered HTTP {}. Check the name and the version{}.", response.status,
                    has_key ? "" : " or, if the model is private, set NGC_API_KEY");
}

// A personal key is a token itself. An older one is exchanged for one.
std::string ngc_token(const NgcName& name, const std::string& key) {
  if (key.empty() || key.starts_with("nvapi-")) return key;
  const std::string login = "$oauthtoken:" + key;
  std::vector<unsigned char> encoded(2 * login.size());
  encoded.resize(EVP_EncodeBlock(encoded.data(), reinterpret_cast<const unsigned char*>(login.data()),
                                 static_cast<int>(login.size())));
  std::string url = fmt::format("{}/token?service=ngc&scope=group/ngc:{}",
                                ngc_address("NGC_CLI_AUTH_URL", "https://authn.nvidia.com"), name.organization);
  if (!name.team.empty()) url += fmt::format("&scope=group/ngc:{}/{}", name.organization, name.team);
  HttpClient client(url, {encoded.begin(), encoded.end()}, "Basic");
  // Parsed apart, so that no message quotes the reply.
  const Json reply = Json::parse(
      fetch_text(client, {url}, [](const HttpResponse& response) { fail_ngc(response, true); }), nullptr, false);
  if (!reply.contains("token") || !reply["token"].is_string())
    fail<RemoteError>("NGC gave no token for your key. Check NGC_API_KEY.");
  return without_spaces(reply["token"]);
}

std::string ngc_files_url(const NgcName& name, bool has_key) {
  const std::string team = name.team.empty() ? "" : (has_key ? "/team/" : "/") + name.team;
  const std::string place = has_key ? fmt::format("org/{}{}/models", name.organization, team)
                                    : fmt::format("models/{}{}", name.organization, team);
  return fmt::format("{}/v2/{}/{}/versions/{}/files", ngc_address("NGC_CLI_API_URL", "https://api.ngc.nvidia.com"),
                     place, name.model, name.version);
}

// All pages as one.
std::string list_ngc_files(HttpClient& client, const std::string& url, const std::string& origin,
                           const std::function<void(const HttpResponse&)>& refused) {
  Json all = Json::array();
  for (int page = 0; page < kMaxNgcPages; ++page) {
    const std::string query = page == 0 ? "" : fmt::format("&page-number={}", page);
    const std::string text = fetch_text(client, {fmt::format("{}?page-size=1000{}", url, query)}, refused);
    read_ngc_listing(text, origin);
    Json reply = Json::parse(text);
    for (const Json& file : reply["modelFiles"]) all.push_back(file);
    check_ngc_file_count(all.size(), origin);
    const Json pages = reply["paginationInfo"].is_object() ? reply["paginationInfo"]["totalPages"] : Json();
    if (!pages.is_number() || pages <= page + 1) return json_text(Json{{"modelFiles", all}});
  }
  fail("{} has more than {} pages. Check that it is the right model.", origin, kMaxNgcPages);
}

}  // namespace

void pull_ngc(const NgcName& name, const Path& folder, const Path& listing) try {
  const std::string key =
      without_spaces(environment("NGC_CLI_API_KEY").value_or(environment("NGC_API_KEY").value_or("")));
  const std::string url = ngc_files_url(name, !key.empty());
  const auto refused = [&](const HttpResponse& response) { fail_ngc(response, !key.empty()); };
  HttpClient client(url, ngc_token(name, key));
  Stopwatch token_age;
  const std::string origin = "the list of the files of " + name.text;
  const std::string text = list_ngc_files(client, url, origin, refused);
  const NgcChoice choice = choose_ngc_files(name, read_ngc_listing(text, origin));
  if (std::ranges::any_of(choice.files, [](const NgcFile& file) { return file.checksum.kind == Checksum::Kind::none; }))
    warn(fmt::format("NGC gives no checksum for some files of {}, so only their sizes are checked", name.text));
  for (const NgcFile& file : choice.files) {
    std::string address = url;
    for (const Path& part : Path(file.path)) address += "/" + url_segment(part.string());
    if (token_age.seconds() > kNgcTokenSeconds) {
      client = {url, ngc_token(name, key)};
      token_age = {};
    }
    download_to_cache(client, {.url = address,
                               .label = file.path,
                               .destination = folder / "files" / file.path,
                               .partial = folder / "partial" / file.path,
                               .bytes = file.bytes,
                               .checksum = file.checksum,
                               .fail_refused = refused});
  }
  write_file(listing, text);
} catch (const RemoteError& error) {
  fail<RemoteError>("cannot download {}: {}", name.text, error.what());
}

}  // namespace planish
