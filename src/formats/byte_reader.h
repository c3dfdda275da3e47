#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

namespace planish {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Takes little-endian values from the front of a file's bytes, and throws if they run out.
class ByteReader {
 public:
  ByteReader(std::string_view bytes, std::string file) : rest_(bytes), file_(std::move(file)) {
    if (bytes.starts_with("version https://git-lfs"))
      fail("{} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder, or give the model's id.",
           file_);
  }

  std::string_view rest() const { return rest_; }
  const std::string& file() const { return file_; }

  std::string_view take(uint64_t count, size_t element_bytes = 1) {
    if (count > rest_.size() / element_bytes)
      fail("{} ends before its contents do. It was probably cut short; delete the file and fetch it again.", file_);
    const std::string_view taken = rest_.substr(0, count * element_bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <class T>
  T number() {
    T value;
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  /// Bytes that follow their count.
  template <class Count>
  std::string_view counted() {
    return take(number<Count>());
  }

  [[noreturn]] void fail_corrupt(std::string_view cause) const {
    fail("{} is corrupt: {}. Delete the file and fetch or write it again.", file_, cause);
  }

 private:
  std::string_view rest_;
  std::string file_;
};

}  // namespace planish
