#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hub/hf_server.h"
#include "hub/locate.h"

namespace planish {

/// Brings a model's files into the cache, all from one commit, and asks the server nothing twice.
class HfModel {
 public:
  HfModel(HfSettings settings, HfName name);

  ModelLocation locate(Fetch fetch);
  void fetch_beside(const Path& relative, Need need);
  std::optional<uint64_t> weight_bytes();
  /// Closes the connections. A later call opens new ones.
  void disconnect() { server_.reset(); }

 private:
  HfServer& server();
  void settle_commit();
  void settle_online(bool patient);
  [[noreturn]] void fail_not_cached(const std::string& what) const;
  [[noreturn]] void fail_not_a_model();

  const HfFileInfo& describe(const std::string& file);
  bool exists(const std::string& file);
  void fetch(const std::vector<std::string>& files, uint64_t max_bytes);
  std::vector<std::string> weight_names();
  std::vector<std::string> cached_weight_files(const std::string& commit) const;
  bool has_weights(const std::string& commit) const;

  HfSettings settings_;
  HfName name_;
  HfCache cache_;
  std::unique_ptr<HfServer> server_;
  std::string why_offline_;  // empty while the server may be asked
  bool patient_ = true;
  std::string commit_;
  bool settled_ = false;  // commit_ is final, and its small files are in the cache
  std::map<std::string, HfFileInfo> described_;
};

}  // namespace planish
