#include "base/error.h"
#include "base/system.h"
#include "base/user_cache.h"
#include "hub/ollama.h"
#include "hub/store_cache.h"

namespace planish {
namespace {

std::string registry_of(const OllamaName& name) {
  const std::optional<std::string> mirror = environment("PLANISH_OLLAMA_REGISTRY");
  if (name.host == kOllamaHost && mirror) return mirror->substr(0, mirror->find_last_not_of('/') + 1);
  const std::string machine = name.host.substr(0, name.host.find(':'));
  return (machine == "localhost" || machine == "127.0.0.1" ? "http://" : "https://") + name.host;
}

[[noreturn]] void fail_pull(const HttpResponse& response) {
  if (response.status == 404)
    fail<RemoteError>(
        "it is neither in Ollama's store nor whole in the registry. Check the name and the tag, and OLLAMA_MODELS.");
  fail<RemoteError>("the registry refused with HTTP {}. If the model is private, fetch it with `ollama pull` first.",
                    response.status);
}

}  // namespace

void pull_ollama(const OllamaName& name, const Path& root) try {
  const std::string base = fmt::format("{}/v2/{}/{}", registry_of(name), name.owner, name.model);
  HttpClient client(base, "");
  const std::string manifest = fetch_text(
      client,
      {.url = base + "/manifests/" + name.tag, .accept = "application/vnd.docker.distribution.manifest.v2+json"},
      fail_pull);
  for (const OllamaLayer& layer : read_ollama_manifest(manifest, "the manifest of " + name.text, root))
    download_to_cache(client, {.url = base + "/blobs/sha256:" + layer.sha256,
                               .label = fmt::format("the {} layer of {}", layer.kind, name.text),
                               .destination = layer.path,
                               .partial = root / "partial" / layer.sha256,
                               .bytes = layer.bytes,
                               .checksum = {Checksum::Kind::sha256, layer.sha256},
                               .fail_refused = fail_pull});
  make_user_cache_folder((root / name.manifest()).parent_path());
  write_file(root / name.manifest(), manifest);
} catch (const RemoteError& error) {
  fail<RemoteError>("cannot download {}: {}", name.text, error.what());
}

}  // namespace planish
