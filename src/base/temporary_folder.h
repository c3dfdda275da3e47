#pragma once

#include <vector>

#include "base/file.h"

namespace planish {

/// A new folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  /// In the user's cache if that can be written, since /tmp is often memory.
  TemporaryFolder();
  /// Hidden beside `output`, so that what is made in it can be moved there.
  explicit TemporaryFolder(const Path& output);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }
  /// Moves the files, in that order, into the folder above. If one fails, none stays there.
  void publish(const std::vector<Path>& names) const;

 private:
  Path path_;
};

}  // namespace planish
