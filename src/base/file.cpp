#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <random>

#include "base/error.h"
#include "base/units.h"

namespace planish {
namespace {

class InputDescriptor {
 public:
  InputDescriptor(const Path& path, int flags) : number(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    if (number < 0) fail("cannot open {}: {}. Check the path and its permissions.", path.string(), strerror(errno));
  }
  InputDescriptor(const InputDescriptor&) = delete;
  InputDescriptor& operator=(const InputDescriptor&) = delete;
  ~InputDescriptor() { close(number); }

  const int number;
};

// Dropping pages of anything but a file mapping would lose their contents, so the mappings are tracked.
struct Mappings {
  std::mutex mutex;
  std::map<const std::byte*, size_t, std::greater<>> sizes;
};

Mappings& mappings() {
  static auto* const all = new Mappings;  // never destroyed: a static Model may outlive other statics
  return *all;
}

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : Path("."); }

Path temporary_name_beside(const Path& path) {
  return folder_of(path) / fmt::format(".planish-{}-{:08x}.partial", getpid(), std::random_device()());
}

[[noreturn]] void fail_write(const Path& path) {
  const int cause = errno;
  const bool full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
  fail("cannot write {}: {}. {}", path.string(), strerror(cause),
       full ? "Free some space or choose another folder." : "Check that the folder exists and is writable.");
}

}  // namespace

bool is_contained_name(std::string_view name) {
  const std::string parts = fmt::format("/{}/", name);
  return name.find('\0') == std::string_view::npos && parts.find("//") == std::string::npos &&
         parts.find("/./") == std::string::npos && parts.find("/../") == std::string::npos;
}

std::string read_file(const Path& path, uint64_t limit) {
  const InputDescriptor file(path, 0);
  std::string contents;
  struct stat status{};
  const uint64_t expected = fstat(file.number, &status) == 0 ? status.st_size : 0;
  contents.reserve(expected <= limit ? expected : 0);
  std::array<char, 1 << 16> buffer;
  while (expected <= limit && contents.size() <= limit) {
    const ssize_t count = read(file.number, buffer.data(), buffer.size());
    if (count == 0) return contents;
    if (count > 0)
      contents.append(buffer.data(), count);
    else if (errno != EINTR)
      fail("cannot read {}: {}. Check the path.", path.string(), strerror(errno));
    check_interrupt();
  }
  fail("{} is larger than the limit of {} for such a file. Check that it is the right one.", path.string(),
       bytes_text(limit));
}

std::string read_text_file(const Path& path, uint64_t limit) {
  const std::string raw = read_file(path, limit);
  std::string text;
  text.reserve(raw.size());
  for (size_t i = raw.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < raw.size(); ++i)
    if (raw[i] != '\n' || i == 0 || raw[i - 1] != '\r') text += raw[i] == '\r' ? '\n' : raw[i];
  return text;
}

MappedFile::MappedFile(const Path& path) {
  const InputDescriptor file(path, O_NONBLOCK);  // opening a pipe would wait for ever
  struct stat status{};
  if (fstat(file.number, &status) != 0 || !S_ISREG(status.st_mode))
    fail("{} is not a regular file. Check the path.", path.string());
  if (status.st_size == 0) return;
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (data == MAP_FAILED) fail("cannot map {} into memory: {}.", path.string(), strerror(errno));
  bytes_ = {static_cast<const std::byte*>(data), static_cast<size_t>(status.st_size)};
  const std::lock_guard lock(mappings().mutex);
  mappings().sizes[bytes_.data()] = bytes_.size();
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  const std::lock_guard lock(mappings().mutex);
  mappings().sizes.erase(bytes_.data());
  munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void release_mapped(const void* data, size_t bytes) {
  const auto* begin = static_cast<const std::byte*>(data);
  const std::lock_guard lock(mappings().mutex);
  const auto mapping = mappings().sizes.lower_bound(begin);
  if (mapping == mappings().sizes.end() || begin + bytes > mapping->first + mapping->second) return;
  // Reading one byte can map this much around it, which no neighbour that was released before would release again.
  constexpr size_t kLargestFolio = size_t{2} << 20;
  const size_t offset = begin - mapping->first;
  const size_t first = offset / kLargestFolio * kLargestFolio;
  const size_t end = std::min(mapping->second, (offset + bytes + kLargestFolio - 1) / kLargestFolio * kLargestFolio);
  madvise(const_cast<std::byte*>(mapping->first + first), end - first, MADV_DONTNEED);
}

OutputFile::OutputFile(Path path) : path_(std::move(path)) {
  struct stat status{};
  const bool present = stat(path_.c_str(), &status) == 0;
  if (!present && errno != ENOENT) fail_write(path_);  // a name that is too long would only fail in commit()
  if (!path_.has_filename() || (present && !S_ISREG(status.st_mode)))
    fail("cannot write {}: it is a folder or a device. Give the name of a file.", path_.string());
  descriptor_ = open(folder_of(path_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
  if (descriptor_ >= 0) return;
  temporary_ = temporary_name_beside(path_);  // network file systems have no unnamed files
  descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_write(path_);
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::require_space(uint64_t bytes) const {
  struct statvfs disk{};
  if (fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0) return;
  const uint64_t available = uint64_t{disk.f_bavail} * disk.f_frsize;
  if (available < bytes)
    fail("cannot write {}: it needs {} and the disk has {} free. Free some space or choose another folder.",
         path_.string(), bytes_text(bytes), bytes_text(available));
}

void OutputFile::write_at(uint64_t offset, const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    check_interrupt();
    const ssize_t count = pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (count >= 0)
      done += count;
    else if (errno != EINTR)
      fail_write(path_);
  }
  size_ = std::max(size_, offset + bytes);
}

Path OutputFile::pending_path() const {
  return temporary_.empty() ? Path(fmt::format("/proc/self/fd/{}", descriptor_)) : temporary_;
}

void OutputFile::commit() {
  if (fsync(descriptor_) != 0) fail_write(path_);
  check_interrupt();
  if (temporary_.empty()) {
    const Path name = temporary_name_beside(path_);  // linkat cannot replace a file, and rename can
    if (linkat(AT_FDCWD, pending_path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_write(path_);
    temporary_ = name;
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_write(path_);
  temporary_.clear();
}

void write_file(const Path& path, std::string_view contents) {
  OutputFile file(path);
  file.append(contents);
  file.commit();
}

}  // namespace planish
