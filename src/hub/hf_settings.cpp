#include "hub/hf_settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "base/system.h"

namespace planish {
namespace {

std::optional<std::string> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names)
    if (auto value = environment(name)) return value;
  return std::nullopt;
}

bool flag_variable(std::initializer_list<const char*> names) {
  const std::string value = lower_case(first_variable(names).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// Container files and .env files often hold a "~" that no shell has expanded.
Path path_variable(std::initializer_list<const char*> names, const std::string& otherwise) {
  const std::string path = first_variable(names).value_or(otherwise);
  return path == "~" || path.starts_with("~/") ? home_folder().string() + path.substr(1) : path;
}

int timeout_variable(const char* name) {
  const long long seconds = std::strtoll(environment(name).value_or("").c_str(), nullptr, 10);
  return seconds > 0 ? static_cast<int>(std::min<long long>(seconds, INT32_MAX)) : 10;
}

}  // namespace

HfSettings::HfSettings()
    : endpoint(environment("HF_ENDPOINT").value_or("https://huggingface.co")),
      offline(flag_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
      metadata_timeout_seconds(timeout_variable("HF_HUB_ETAG_TIMEOUT")),
      download_timeout_seconds(timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT")) {
  const Path home = path_variable({"HF_HOME"}, environment("XDG_CACHE_HOME").value_or("~/.cache") + "/huggingface");
  cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  token_file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  while (endpoint.ends_with('/')) endpoint.pop_back();
}

std::string HfSettings::token() const {
  constexpr uint64_t kMaxTokenBytes = 1 << 16;
  if (flag_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::optional<std::string> text = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (std::error_code ignored; !text && exists(token_file, ignored)) text = read_file(token_file, kMaxTokenBytes);
  std::string token = text.value_or("");
  std::erase_if(token, [](unsigned char c) { return c <= ' '; });  // a line break would start another header
  return token;
}

}  // namespace planish
