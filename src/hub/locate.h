#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace planish {

struct ModelLocation {
  Path path;             ///< A local folder or file.
  std::string name;      ///< What messages call the model.
  std::string revision;  ///< The commit on Hugging Face, or the digest of Ollama's weights; otherwise empty.
  bool is_downloaded = false;
};

enum class Fetch {
  metadata,  ///< The configs, the tokenizer, the chat template and the safetensors index.
  weights,   ///< Those and the weights.
};

/// Such a model has layers, not a location: see locate_ollama().
bool is_ollama_model(std::string_view model);

/// Finds `model`, a path, a Hugging Face `ID[@REVISION][:FILE]` or an `ngc:` name, downloading what the cache lacks.
/// A FILE and an NGC model are fetched whatever `fetch` says. Within a process, a name keeps its commit until a call
/// for it fails.
ModelLocation locate_model(std::string_view model, Fetch fetch);

enum class Need {
  optional,    ///< A small file that may be absent, and is not waited for.
  if_present,  ///< Of any size.
  required,
};

/// For an `ID:FILE`, fetches another file of the same commit, whose path is given from FILE's folder.
/// A local model needs nothing.
void fetch_beside(std::string_view model, const Path& file, Need need);

/// The size of the weight files, without fetching them; nothing if that cannot be told.
std::optional<uint64_t> weight_bytes(std::string_view model);

}  // namespace planish
