#include "base/temporary_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/user_cache.h"

namespace planish {
namespace {

Path place_for_scratch() {
  const Path folder = user_cache("scratch");
  std::error_code ignored;
  create_directories(folder, ignored);
  if (access(folder.c_str(), W_OK) != 0) return std::filesystem::temp_directory_path() / "files";
  // A killed process leaves its folder.
  const auto long_ago = std::filesystem::file_time_type::clock::now() - std::chrono::days(7);
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored))
    if (entry.last_write_time(ignored) < long_ago) std::filesystem::remove_all(entry, ignored);
  return folder / "files";
}

}  // namespace

TemporaryFolder::TemporaryFolder() : TemporaryFolder(place_for_scratch()) {}

TemporaryFolder::TemporaryFolder(const Path& output) {
  std::string name = absolute(output).parent_path() / ".planish-XXXXXX";
  if (!mkdtemp(name.data()))
    fail("cannot write {}: {}. Check the folder and its permissions.", output.string(), std::strerror(errno));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void TemporaryFolder::publish(const std::vector<Path>& names) const {
  check_interrupt();
  const Path above = path_.parent_path();
  for (size_t index = 0; index < names.size(); ++index) {
    std::error_code error;
    std::filesystem::rename(path_ / names[index], above / names[index], error);
    if (!error) continue;
    std::error_code ignored;
    for (const Path& moved : std::span(names).first(index)) std::filesystem::remove(above / moved, ignored);
    fail("cannot write {}: {}. Choose another name.", (above / names[index]).string(), error.message());
  }
}

}  // namespace planish
