#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "hub/hf_cache.h"
#include "hub/hf_name.h"
#include "hub/hf_settings.h"

namespace planish {

/// What the server says of a file. The commit and the etag are safe to use in a path.
struct HfFileInfo {
  std::string commit;  ///< For a missing file, empty unless the server vouches that this commit lacks it.
  std::string etag;    ///< Empty if there is no such file.
  std::optional<uint64_t> bytes;

  bool exists() const { return !etag.empty(); }
};

/// One model on the Hub or a mirror of it. An interface, so that a build without networking needs none of it.
class HfServer {
 public:
  virtual ~HfServer() = default;

  /// With `patient` off, the first failure is final.
  virtual HfFileInfo describe(const std::string& revision, const std::string& file, bool patient) = 0;
  /// The names of all files; none if the server will not say.
  virtual std::set<std::string> list(const std::string& revision) = 0;
  /// Puts the file among the cache's blobs. The caller holds the blob's lock.
  virtual void fetch_blob(const std::string& file, const HfFileInfo& info, const HfCache& cache,
                          uint64_t max_bytes) = 0;
};

/// Exists only with PLANISH_WITH_HUB.
std::unique_ptr<HfServer> connect_hf_server(const HfSettings& settings, const HfName& name);

}  // namespace planish
