#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/progress.h"

namespace planish {
namespace {

constexpr mode_t kSharedLockMode = 0664;  // users who share a cache must be able to wait for each other

// Returns -1 if another holds the lock.
int try_lock_file(const Path& path) {
  const int descriptor = open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC | O_NOFOLLOW, kSharedLockMode);
  if (descriptor < 0) fail("cannot lock {}: {}. Check that its folder is writable.", path.string(), strerror(errno));
  fchmod(descriptor, kSharedLockMode);
  const bool busy = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR);
  // Some versions of filelock delete the file as they release it, and a lock on a deleted file excludes nobody.
  struct stat status{};
  if (!busy && (fstat(descriptor, &status) != 0 || status.st_nlink > 0)) return descriptor;
  close(descriptor);
  return -1;
}

}  // namespace

FileLock::FileLock(const Path& path, std::string_view waiting_note) {
  constexpr int kTriesBeforeNote = 10;
  for (int tries = 1; (descriptor_ = try_lock_file(path)) < 0; ++tries) {
    if (tries == kTriesBeforeNote) note(waiting_note);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    check_interrupt();
  }
}

FileLock::~FileLock() { close(descriptor_); }

}  // namespace planish
