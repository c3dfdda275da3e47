#pragma once

#include <string>
#include <string_view>

namespace planish {

/// `ID[@REVISION][:FILE]`. Each part is safe to use in a path.
struct HfName {
  std::string id;
  std::string revision = "main";
  std::string file;  ///< Empty for the whole model.

  /// The id, with the revision unless it is the default.
  std::string repository() const { return revision == "main" ? id : id + "@" + revision; }
};

/// Reads a MODEL that is not on the disk. Throws if it is more likely a mistyped path.
HfName parse_hf_name(std::string_view model);

bool is_repository_id(std::string_view id);
bool is_hex(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }
/// Letters, digits, '-', '_' and '.', of which the last is not at either end.
bool is_plain_word(std::string_view text, size_t max_length);

}  // namespace planish
