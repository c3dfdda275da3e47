#include "hub/ollama.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/units.h"
#include "base/user_cache.h"
#include "hub/hf_name.h"

namespace planish {
namespace {

constexpr uint64_t kMaxOllamaTextBytes = 16'000'000;
constexpr size_t kMaxOllamaLayers = 1024;

std::vector<Path> ollama_stores() {
  if (const std::optional<std::string> chosen = environment("OLLAMA_MODELS")) return {*chosen};
  return {home_folder() / ".ollama" / "models", "/usr/share/ollama/.ollama/models"};
}

// Ollama ignores the letter case of names.
std::optional<Path> find_manifest(Path place, const OllamaName& name) {
  std::error_code error;
  for (const Path& part : name.manifest()) {
    Path next = place / part;
    if (!exists(next, error))
      for (const auto& entry : std::filesystem::directory_iterator(place, error))
        if (lower_case(entry.path().filename().string()) == lower_case(part.string())) next = entry;
    place = next;
  }
  return is_regular_file(place, error) ? std::optional(place) : std::nullopt;
}

std::optional<std::vector<OllamaLayer>> layers_in(const Path& root, const OllamaName& name) {
  const std::optional<Path> manifest = find_manifest(root, name);
  if (!manifest) return std::nullopt;
  return read_ollama_manifest(read_file(*manifest, kMaxOllamaTextBytes), *manifest, root);
}

bool is_whole(const OllamaLayer& layer) {
  std::error_code missing;
  return file_size(layer.path, missing) == layer.bytes && !missing;
}

OllamaLayer ollama_layer(const Json& entry, const std::string& origin, const Path& root) {
  const auto has_text = [&](const char* key) { return entry.contains(key) && entry[key].is_string(); };
  if (!has_text("mediaType") || !has_text("digest") || !entry.contains("size") || !entry["size"].is_number_unsigned())
    fail("{} has a layer without a mediaType, a digest or a size. Pull the model again.", origin);
  const std::string type = entry["mediaType"];
  const std::string digest = entry["digest"];
  const std::string hex = digest.starts_with("sha256:") ? lower_case(digest.substr(7)) : "";
  if (!is_hex(hex, 64))
    fail("{} has the digest '{}', which is no SHA-256 and so names no blob of the store. Do not use this model.",
         origin, printable(digest));
  return {type.substr(type.rfind('.') + 1), hex, entry["size"], root / "blobs" / ("sha256-" + hex)};
}

}  // namespace

OllamaName OllamaName::parse(std::string_view name) {
  constexpr size_t kMaxPart = 255;
  OllamaName parsed{.text = std::string(name)};
  std::string_view rest = name.substr(kOllamaPrefix.size());
  const auto take_last = [&](char separator, std::string& part) {
    const size_t at = rest.rfind(separator);
    part = rest.substr(at + 1);
    rest = rest.substr(0, at == std::string_view::npos ? 0 : at);
    return at != std::string_view::npos;
  };
  if (const size_t last = rest.find_last_of(":/"); last != std::string_view::npos && rest[last] == ':')
    take_last(':', parsed.tag);
  if (take_last('/', parsed.model) && take_last('/', parsed.owner)) parsed.host = rest;
  std::string host = parsed.host;
  if (const size_t port = host.find(':'); port != std::string::npos) host[port] = '.';
  if (!std::ranges::all_of(std::array{host, parsed.owner, parsed.model, parsed.tag},
                           [](const std::string& part) { return is_plain_word(part, kMaxPart); }))
    fail("{} is no valid name. Write ollama:NAME or ollama:NAME:TAG, as `ollama list` shows it.", printable(name));
  return parsed;
}

std::vector<OllamaLayer> read_ollama_manifest(std::string_view text, const std::string& origin, const Path& root) {
  const Json manifest = parse_json(text, origin);
  if (!manifest.contains("layers") || !manifest["layers"].is_array() || manifest["layers"].size() > kMaxOllamaLayers)
    fail("{} has no list of at most {} layers. Use a model that is stored as GGUF.", origin, kMaxOllamaLayers);
  std::vector<OllamaLayer> layers;
  if (manifest.contains("config")) layers.emplace_back(ollama_layer(manifest["config"], origin, root)).kind = "config";
  static const std::set<std::string> used{"model", "template", "prompt", "system", "params", "messages"};
  for (const Json& entry : manifest["layers"]) {
    const OllamaLayer layer = ollama_layer(entry, origin, root);
    if (layer.kind == "license" || layer.kind == "projector") continue;
    if (!used.contains(layer.kind))
      fail("{} has a layer of the kind '{}', which planish cannot honour. Use a model that is one GGUF, without it.",
           origin, printable(layer.kind));
    layers.push_back(layer);
  }
  if (std::ranges::count(layers, "model", &OllamaLayer::kind) == 0)
    fail("{} lists no weights. Use a model that runs on your own machine.", origin);
  for (const OllamaLayer& layer : layers)
    if (layer.kind != "model" && layer.bytes > kMaxOllamaTextBytes)
      fail("{} has a {} layer of {}, and the limit is {}. Check that it is the right model.", origin, layer.kind,
           bytes_text(layer.bytes), bytes_text(kMaxOllamaTextBytes));
  return layers;
}

std::vector<OllamaLayer> locate_ollama(const OllamaName& name) {
  for (const Path& store : ollama_stores())
    if (const auto layers = layers_in(store, name)) {
      if (const auto damaged = std::ranges::find_if_not(*layers, is_whole); damaged != layers->end())
        fail("{} needs {}, which is missing or of the wrong size. Pull or create the model again with ollama.",
             name.text, damaged->path.string());
      return *layers;
    }
  const Path cache = user_cache("ollama");
  if (const auto layers = layers_in(cache, name); layers && std::ranges::all_of(*layers, is_whole)) return *layers;
#if PLANISH_WITH_HUB
  pull_ollama(name, cache);
#endif
  const auto layers = layers_in(cache, name);
  if (!layers) fail("{} is not in Ollama's store, and this build cannot download. Pull it with ollama.", name.text);
  return *layers;
}

}  // namespace planish
