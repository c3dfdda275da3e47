#pragma once

#include <string_view>

#include "base/file.h"

namespace planish {

/// An exclusive flock(2), which is the lock of Python's filelock. It ends with its process, even on SIGKILL.
/// On a file system without locks it excludes nobody.
class FileLock {
 public:
  /// Creates the file if need be. Shows `waiting_note` if it has to wait, and throws Interrupted after Ctrl-C.
  FileLock(const Path& path, std::string_view waiting_note);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  int descriptor_ = -1;
};

}  // namespace planish
