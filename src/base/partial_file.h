#pragma once

#include <cstdint>
#include <string_view>

#include "base/file.h"

namespace planish {

/// A file that grows under a name of its own. Unlike an OutputFile it survives a failure, so that a later run can
/// go on from its end. An empty one is removed.
class PartialFile {
 public:
  explicit PartialFile(Path path);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void clear();
  /// Flushes the file to the disk and renames it.
  void commit(const Path& destination);

 private:
  [[noreturn]] void fail_with_errno() const;

  Path path_;
  int descriptor_;
  uint64_t size_ = 0;
};

}  // namespace planish
