#include "serve/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace planish::serve {
namespace {

// Digests, so that the time shows neither the key's length nor how much of it was right.
bool is_same_secret(std::string_view given, std::string_view expected) {
  const auto digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(digest(given).data(), digest(expected).data(), SHA256_DIGEST_LENGTH) == 0;
}

}  // namespace

bool allows_origin(const HttpSettings& settings, const std::string& origin) {
  return std::ranges::count(settings.origins, origin) || std::ranges::count(settings.origins, "*");
}

bool is_authorized(const HttpSettings& settings, std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  return settings.api_key.empty() || (lower_case(authorization).starts_with(kScheme) &&
                                      is_same_secret(trimmed(authorization.substr(kScheme.size())), settings.api_key));
}

}  // namespace planish::serve
