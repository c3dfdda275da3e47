#include "base/partial_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/error.h"

namespace planish {

PartialFile::PartialFile(Path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC | O_NOFOLLOW, 0666)) {
  if (descriptor_ < 0) fail_with_errno();
  size_ = lseek(descriptor_, 0, SEEK_END);
}

PartialFile::~PartialFile() {
  close(descriptor_);
  if (size_ == 0) unlink(path_.c_str());
}

void PartialFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(size_));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno();
    bytes.remove_prefix(count);
    size_ += count;
  }
}

void PartialFile::clear() {
  if (ftruncate(descriptor_, 0) != 0) fail_with_errno();
  size_ = 0;
}

void PartialFile::commit(const Path& destination) {
  if (fsync(descriptor_) != 0 || std::rename(path_.c_str(), destination.c_str()) != 0) fail_with_errno();
}

void PartialFile::fail_with_errno() const {
  const int cause = errno;
  const bool full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
  fail("cannot write {}: {}. {}", path_.string(), strerror(cause),
       full ? "Free some space and run again to resume." : "Check that the folder is writable.");
}

}  // namespace planish
