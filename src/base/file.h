#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace planish {

using Path = std::filesystem::path;

/// Whether a name from outside is safe to append to a folder: relative, with no empty, "." or ".." part and no NUL.
bool is_contained_name(std::string_view name);

/// Reads a whole file or pipe, refusing one longer than `limit`.
std::string read_file(const Path& path, uint64_t limit);
/// The same, without an editor's byte-order mark, and with every line ending in \n.
std::string read_text_file(const Path& path, uint64_t limit);

/// A read-only mapping of a regular file.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

/// If the range lies in a MappedFile, takes its pages and some neighbours out of the resident set. All stay readable.
void release_mapped(const void* data, size_t bytes);

/// An output that appears under its name, whole, on commit(), and otherwise not at all. Where the file system
/// allows, it has no name until then, so that even SIGKILL leaves nothing behind.
class OutputFile {
 public:
  explicit OutputFile(Path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Fails now, not after hours of work, if the disk has no room for that much.
  void require_space(uint64_t bytes) const;
  void append(const void* data, size_t bytes) { write_at(size_, data, bytes); }
  void append(std::string_view text) { append(text.data(), text.size()); }
  void write_at(uint64_t offset, const void* data, size_t bytes);
  uint64_t size() const { return size_; }
  const Path& path() const { return path_; }
  /// Where what has been written can be read before commit().
  Path pending_path() const;
  void commit();

 private:
  Path path_;
  Path temporary_;  // empty while the file has no name
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

/// Writes a whole file through an OutputFile.
void write_file(const Path& path, std::string_view contents);

}  // namespace planish
