#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/file_lock.h"

namespace planish {

/// One model's part of the cache that is shared with huggingface_hub. Callers check the names that they pass.
class HfCache {
 public:
  HfCache(Path root, const std::string& id);

  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  Path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  Path partial_blob(const std::string& etag) const { return blob(etag + ".incomplete"); }

  /// The commit that a branch, tag or commit stood for when it was last fetched.
  std::optional<std::string> commit_of(const std::string& revision) const;
  bool has(const std::string& commit, const std::string& file) const;
  bool known_absent(const std::string& commit, const std::string& file) const;
  /// How much of a blob is here, finished or not.
  uint64_t bytes_present(const std::string& etag) const;

  /// These two do nothing if the cache cannot be written: a read-only one is still of use.
  void record_revision(const std::string& revision, const std::string& commit) const;
  void record_absent(const std::string& commit, const std::string& file) const;

  /// Throws unless the disk has room for that much more.
  void require_space(uint64_t bytes, std::string_view purpose) const;
  /// To be held while a blob is written or linked.
  FileLock lock_blob(const std::string& etag, std::string_view label) const;
  void add_to_snapshot(const std::string& commit, const std::string& file, const std::string& etag) const;

 private:
  Path root_;
  Path folder_;
};

}  // namespace planish
