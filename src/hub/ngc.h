#pragma once

#include <string>
#include <vector>

#include "hub/checksum.h"
#include "hub/locate.h"

namespace planish {

inline constexpr std::string_view kNgcPrefix = "ngc:";

/// `ngc:ORG[/TEAM]/NAME:VERSION[:FILE]`. Each part is safe to use in a path and an address.
struct NgcName {
  std::string organization, team, model, version, file;
  std::string text;  ///< As the user wrote it.

  static NgcName parse(std::string_view name);
};

struct NgcFile {
  std::string path;  ///< Never leads out of the version's folder.
  uint64_t bytes = 0;
  Checksum checksum;
};

void check_ngc_file_count(size_t count, const std::string& origin);
/// One version's files, as the server lists them or the cache has recorded them.
std::vector<NgcFile> read_ngc_listing(std::string_view text, const std::string& origin);

struct NgcChoice {
  std::string entry;  ///< The file or folder to open; empty for the top folder.
  std::vector<NgcFile> files;
};

/// Finds the model among a version's files, and what it needs of them.
NgcChoice choose_ngc_files(const NgcName& name, const std::vector<NgcFile>& files);

/// From planish's cache, which NGC fills.
ModelLocation locate_ngc(const NgcName& name);

/// Exists only with PLANISH_WITH_HUB. Fills `folder`/files, and then writes `listing`.
void pull_ngc(const NgcName& name, const Path& folder, const Path& listing);

}  // namespace planish
