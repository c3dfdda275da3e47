#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace planish {

inline constexpr std::string_view kOllamaPrefix = "ollama:";
inline constexpr std::string_view kOllamaHost = "registry.ollama.ai";

/// `ollama:[[HOST/]NAMESPACE/]NAME[:TAG]`. Each part is safe to use in a path and an address.
struct OllamaName {
  std::string host{kOllamaHost};
  std::string owner = "library";
  std::string model;
  std::string tag = "latest";
  std::string text;  ///< As the user wrote it.

  static OllamaName parse(std::string_view name);
  /// From a store's root.
  Path manifest() const { return Path("manifests") / host / owner / model / tag; }
};

struct OllamaLayer {
  std::string kind;  ///< The end of its media type, such as "model" or "template"; "config" for the model's own.
  std::string sha256;
  uint64_t bytes = 0;
  Path path;
};

/// The layers that bear on a model's text, placed in the store at `root`. Throws for one that planish cannot honour.
std::vector<OllamaLayer> read_ollama_manifest(std::string_view text, const std::string& origin, const Path& root);

/// From Ollama's own store or, failing that, from planish's cache, which the registry fills.
std::vector<OllamaLayer> locate_ollama(const OllamaName& name);

/// Exists only with PLANISH_WITH_HUB. The manifest is written last.
void pull_ollama(const OllamaName& name, const Path& root);

}  // namespace planish
