#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/file.h"
#include "hub/checksum.h"
#include "hub/http.h"

namespace planish {

struct Download {
  std::string url;
  std::string label;
  Path destination;
  Path partial;  ///< Holds what has arrived, from one run to the next.
  std::optional<uint64_t> bytes;
  uint64_t max_bytes = UINT64_MAX;  ///< Applies when the size is unknown.
  Checksum checksum;
  int timeout_seconds = 10;
  /// Throws the store's own message for a reply that is neither a success nor worth retrying.
  std::function<void(const HttpResponse&)> fail_refused;
};

/// Leaves a verified file at the destination, or throws. One that is there already is verified and kept.
/// The caller keeps other processes away from both paths.
void download(HttpClient& client, const Download& job);

}  // namespace planish
