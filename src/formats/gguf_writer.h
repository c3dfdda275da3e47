#pragma once

#include "formats/gguf.h"

namespace planish {

/// Keys and values as a file holds them. Readers insist on the type that they expect.
class GgufMetadata {
 public:
  void add_text(std::string_view key, std::string_view text);
  void add_texts(std::string_view key, std::span<const std::string> texts);
  /// As u32.
  void add_count(std::string_view key, int64_t count);
  void add_float(std::string_view key, double number);
  void add_flag(std::string_view key, bool flag);
  void add_integers(std::string_view key, std::span<const int32_t> numbers);
  void add_floats(std::string_view key, std::span<const float> numbers);
  void append(const GgufMetadata& more);

  uint64_t size() const { return count_; }
  const std::string& bytes() const { return bytes_; }

 private:
  void start(std::string_view key, uint32_t type);
  void start_array(std::string_view key, uint32_t type, uint64_t count);

  uint64_t count_ = 0;
  std::string bytes_;
};

struct GgufEntry {
  std::string name;
  uint32_t type = 0;
  std::vector<int64_t> shape;  ///< Outermost axis first.
  uint64_t bytes = 0;
};

/// What precedes the data. Each tensor must be followed by zeros up to a multiple of kGgufAlignment.
std::string gguf_header(const GgufMetadata& metadata, std::span<const GgufEntry> in_file_order);

/// Where the metadata starts in that.
inline constexpr uint64_t kGgufMetadataStart = 24;

}  // namespace planish
