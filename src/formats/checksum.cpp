#include "formats/checksum.h"

#include <xxhash.h>

#include "base/error.h"
#include "base/file.h"

namespace planish {

uint64_t checksum(const Tensor& tensor) {
  constexpr size_t kPiece = size_t{8} << 20;
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for (size_t offset = 0; offset < tensor.bytes(); offset += kPiece) {
    const std::byte* piece = static_cast<const std::byte*>(tensor.data()) + offset;
    XXH3_64bits_update(state.get(), piece, std::min(kPiece, tensor.bytes() - offset));
    release_mapped(piece, std::min(kPiece, tensor.bytes() - offset));
    check_interrupt();
  }
  return XXH3_64bits_digest(state.get());
}

std::string checksum_text(std::string_view text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

}  // namespace planish
