#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace planish {

/// "269 MB", in powers of ten.
std::string bytes_text(uint64_t bytes);
/// "4.2 s", "3 min 20 s"
std::string duration_text(double seconds);
/// Reads "80MB", "1.5 GiB" or a plain count. Throws UsageError.
uint64_t parse_bytes(std::string_view text);

}  // namespace planish
