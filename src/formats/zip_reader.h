#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/file.h"

struct zip;
struct zip_source;

namespace planish {

struct HeldBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

/// Throws if the archive is damaged, or if all that is unpacked of it would take more than half of the memory.
class ZipArchive {
 public:
  explicit ZipArchive(const Path& path);

  size_t size() const;
  std::string name(size_t index) const;
  HeldBytes unpack(size_t index) const;
  /// An entry that is not compressed stays in the mapped file, and its CRC is not checked.
  HeldBytes map(size_t index) const;

 private:
  void check(bool is_sound) const;

  Path path_;
  std::shared_ptr<MappedFile> file_;
  std::shared_ptr<zip_source> source_;
  std::shared_ptr<zip> archive_;
  uint64_t limit_;
  mutable uint64_t unpacked_ = 0;
};

/// Unpacks one entry at a time.
void for_each_zip_entry(const Path& path,
                        const std::function<void(const std::string& name, std::string_view bytes)>& visit);

}  // namespace planish
