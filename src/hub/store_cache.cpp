#include "hub/store_cache.h"

#include "base/error.h"
#include "base/file_lock.h"
#include "base/progress.h"
#include "base/units.h"
#include "base/user_cache.h"

namespace planish {

std::string fetch_text(HttpClient& client, HttpRequest request,
                       const std::function<void(const HttpResponse&)>& refused) {
  constexpr uint64_t kMaxReplyBytes = 16'000'000;
  std::string body;
  request.on_body = [&](const HttpResponse&, std::string_view piece) {
    if (body.append(piece).size() > kMaxReplyBytes)
      fail<RemoteError>("the server's reply is longer than {}. Check its address.", bytes_text(kMaxReplyBytes));
  };
  with_retries([&] {
    body.clear();
    if (const HttpResponse response = client.send(request); !response.ok()) refused(response);
  });
  return body;
}

void download_to_cache(HttpClient& client, const Download& job) {
  constexpr uint64_t kAnnouncedSize = 10'000'000;
  const Path folder = job.destination.parent_path();
  make_user_cache_folder(folder);
  make_user_cache_folder(job.partial.parent_path());
  const FileLock lock(Path(job.partial).concat(".lock"),
                      "waiting for another process that is downloading " + job.label);
  std::error_code absent;
  const uint64_t present = file_size(job.partial, absent);
  const uint64_t needed = job.bytes.value_or(0) - std::min(job.bytes.value_or(0), absent ? 0 : present);
  std::error_code unknown;
  const std::filesystem::space_info disk = space(folder, unknown);
  if (!unknown && disk.capacity > 0 && disk.available < needed && !exists(job.destination))
    fail(
        "downloading {} needs {} and {} has {} free. Free some space, or set XDG_CACHE_HOME to a folder on a larger "
        "disk.",
        job.label, bytes_text(needed), folder.string(), bytes_text(disk.available));
  if (needed >= kAnnouncedSize)
    note(fmt::format("downloading {} of {} to {}", bytes_text(needed), job.label, folder.string()));
  download(client, job);
}

}  // namespace planish
