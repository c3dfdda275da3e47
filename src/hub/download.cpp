#include "hub/download.h"

#include <algorithm>

#include "base/error.h"
#include "base/partial_file.h"
#include "base/progress.h"
#include "base/units.h"

namespace planish {
namespace {

bool is_intact(const Path& file, const Download& job) {
  std::error_code missing;
  const uint64_t bytes = file_size(file, missing);
  return !missing && bytes == job.bytes.value_or(bytes) && job.checksum.matches(file, job.label);
}

void receive_rest(HttpClient& client, const Download& job, PartialFile& file) {
  if (job.bytes && file.size() >= *job.bytes) return;
  const uint64_t limit = job.bytes.value_or(job.max_bytes);
  std::optional<Progress> progress;
  HttpRequest request{job.url, job.timeout_seconds, file.size()};
  request.on_body = [&](const HttpResponse& response, std::string_view piece) {
    if (!progress) {
      const bool resumed = response.header("content-range").starts_with(fmt::format("bytes {}-", file.size()));
      if (!resumed) file.clear();
      if (!resumed && response.status == 206) fail<TransientError>("the server sent the wrong part of {}", job.label);
      progress.emplace("downloading " + job.label, job.bytes.value_or(0), Progress::Unit::bytes, file.size());
    }
    if (piece.size() > limit - std::min(limit, file.size())) {
      file.clear();
      fail<RemoteError>("the server sent more than the {} expected of {}. Check that no proxy changes downloads.",
                        bytes_text(limit), job.label);
    }
    file.append(piece);
    progress->advance(piece.size());
  };
  const HttpResponse response = client.send(request);
  if (response.status == 416) {
    file.clear();
    fail<TransientError>("the server would not resume {}", job.label);
  }
  if (!response.ok()) job.fail_refused(response);
  if (file.size() < job.bytes.value_or(0)) fail<TransientError>("the transfer of {} ended early", job.label);
}

}  // namespace

void download(HttpClient& client, const Download& job) {
  if (is_intact(job.destination, job)) return;
  PartialFile file(job.partial);
  // The second round starts from nothing, in case the damage lay in what an earlier run left.
  for (int round = 0; round < 2; ++round) {
    if (round > 0) note(fmt::format("{} arrived damaged; downloading it again", job.label));
    with_retries([&] { receive_rest(client, job, file); }, [&] { return file.size(); });
    if (is_intact(file.path(), job)) return file.commit(job.destination);
    file.clear();
  }
  fail<RemoteError>(
      "{} does not match its checksum after two downloads, and was discarded. Check that no proxy changes downloads, "
      "or try again later.",
      job.label);
}

}  // namespace planish
