#include "hub/checksum.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/progress.h"

namespace planish {

bool Checksum::matches(const Path& file, std::string_view label) const {
  if (kind == Kind::none) return true;
  const MappedFile mapping(file);
  const std::span<const std::byte> bytes = mapping.bytes();
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  PLANISH_CHECK(state && EVP_DigestInit(state.get(), kind == Kind::sha256 ? EVP_sha256() : EVP_sha1()));
  if (kind == Kind::git_blob_sha1) {
    const std::string prefix = fmt::format("blob {}", bytes.size());
    EVP_DigestUpdate(state.get(), prefix.c_str(), prefix.size() + 1);  // with its NUL
  }
  constexpr size_t kPiece = size_t{4} << 20;
  Progress progress(fmt::format("verifying {}", label), bytes.size(), Progress::Unit::bytes);
  for (size_t at = 0; at < bytes.size(); at += kPiece) {
    const size_t length = std::min(kPiece, bytes.size() - at);
    EVP_DigestUpdate(state.get(), &bytes[at], length);
    release_mapped(&bytes[at], length);
    progress.advance(length);
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal(state.get(), digest.data(), &length);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(length), "")) == hex;
}

}  // namespace planish
