#include "hub/hf_cache.h"

#include "base/error.h"
#include "base/units.h"
#include "hub/hf_name.h"

namespace planish {
namespace {

void make_cache_folder(const Path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (error)
    fail("cannot create {}: {}. Set HF_HOME to a writable folder with enough space.", folder.string(), error.message());
}

void try_to_write(const Path& path, std::string_view contents) {
  try {
    make_cache_folder(path.parent_path());
    write_file(path, contents);
  } catch (const Error&) {
    return;
  }
}

bool is_cached_file(const Path& path) {
  std::error_code ignored;
  return is_regular_file(path, ignored);
}

}  // namespace

HfCache::HfCache(Path root, const std::string& id) : root_(std::move(root)) {
  std::string name = "models";
  for (const Path& part : Path(id)) name += "--" + part.string();
  folder_ = root_ / name;
}

std::optional<std::string> HfCache::commit_of(const std::string& revision) const {
  constexpr uint64_t kMaxRefBytes = 1 << 16;
  if (is_commit(revision)) return revision;
  const Path ref = folder_ / "refs" / revision;
  if (!is_cached_file(ref)) return std::nullopt;
  std::string commit = read_file(ref, kMaxRefBytes);
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

bool HfCache::has(const std::string& commit, const std::string& file) const {
  return is_cached_file(snapshot(commit) / file);
}

bool HfCache::known_absent(const std::string& commit, const std::string& file) const {
  return is_cached_file(folder_ / ".no_exist" / commit / file);
}

uint64_t HfCache::bytes_present(const std::string& etag) const {
  for (const Path& path : {blob(etag), partial_blob(etag)}) {
    std::error_code missing;
    if (const uint64_t bytes = file_size(path, missing); !missing) return bytes;
  }
  return 0;
}

void HfCache::record_revision(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) try_to_write(folder_ / "refs" / revision, commit);
}

void HfCache::record_absent(const std::string& commit, const std::string& file) const {
  try_to_write(folder_ / ".no_exist" / commit / file, "");
}

void HfCache::require_space(uint64_t bytes, std::string_view purpose) const {
  make_cache_folder(root_);
  std::error_code unknown;
  const std::filesystem::space_info disk = space(root_, unknown);
  if (!unknown && disk.capacity > 0 && disk.available < bytes)
    fail("downloading {} needs {} and {} has {} free. Free some space, or set HF_HOME to a folder on a larger disk.",
         purpose, bytes_text(bytes), root_.string(), bytes_text(disk.available));
}

FileLock HfCache::lock_blob(const std::string& etag, std::string_view label) const {
  const Path locks = root_ / ".locks" / folder_.filename();
  make_cache_folder(locks);
  make_cache_folder(folder_ / "blobs");
  return {locks / (etag + ".lock"), fmt::format("waiting for another process that is downloading {}", label)};
}

void HfCache::add_to_snapshot(const std::string& commit, const std::string& file, const std::string& etag) const {
  const Path link = snapshot(commit) / file;
  make_cache_folder(link.parent_path());
  std::error_code error;
  remove(link, error);  // a link whose blob was deleted
  create_symlink(blob(etag).lexically_relative(link.parent_path()), link, error);
  if (has(commit, file)) return;
  // Where there are no links, huggingface_hub too keeps the file itself in the snapshot.
  rename(blob(etag), link, error);
  if (error) fail("cannot create {}: {}. Set HF_HOME to a writable folder.", link.string(), error.message());
}

}  // namespace planish
