#include "hub/locate.h"

#include <functional>
#include <map>
#include <mutex>
#include <tuple>

#include "base/error.h"
#include "formats/weight_files.h"
#include "hub/hf_model.h"
#include "hub/ngc.h"
#include "hub/ollama.h"

namespace planish {
namespace {

bool is_local_model(std::string_view model) {
  std::error_code error;
  if (exists(Path(model), error)) return true;
  if (error) fail("cannot open {}: {}. Check the path and its permissions.", model, error.message());
  if (is_symlink(Path(model), error)) fail("{} is a link to something that is gone. Check where it points.", model);
  return false;
}

bool is_hf_model(std::string_view model) { return !is_local_model(model) && !model.starts_with(kNgcPrefix); }

// The models outlive the call, so that a second one lands on the same commit without asking again.
void with_hf_model(std::string_view model, const std::function<void(HfModel&)>& action) {
  static std::mutex mutex;
  static std::map<std::tuple<std::string, Path, std::string, bool>, HfModel> models;
  const HfName name = parse_hf_name(model);
  const HfSettings settings;
  const std::lock_guard lock(mutex);
  const auto known =
      models.try_emplace({std::string(model), settings.cache, settings.endpoint, settings.offline}, settings, name)
          .first;
  try {
    action(known->second);
    known->second.disconnect();  // by the time that statics are destroyed, OpenSSL may be gone
  } catch (...) {
    models.erase(known);  // the next try must not inherit a network failure
    throw;
  }
}

}  // namespace

bool is_ollama_model(std::string_view model) { return model.starts_with(kOllamaPrefix) && !is_local_model(model); }

ModelLocation locate_model(std::string_view model, Fetch fetch) {
  if (is_local_model(model)) return {model, std::string(model), ""};
  if (model.starts_with(kNgcPrefix)) return locate_ngc(NgcName::parse(model));
  if (is_ollama_model(model)) fail("{} is a GGUF model in Ollama's store, and no checkpoint.", model);
  ModelLocation location;
  with_hf_model(model, [&](HfModel& remote) { location = remote.locate(fetch); });
  return location;
}

void fetch_beside(std::string_view model, const Path& file, Need need) {
  if (is_hf_model(model)) with_hf_model(model, [&](HfModel& remote) { remote.fetch_beside(file, need); });
}

std::optional<uint64_t> weight_bytes(std::string_view model) {
  if (is_hf_model(model)) {
    std::optional<uint64_t> bytes;
    with_hf_model(model, [&](HfModel& remote) { bytes = remote.weight_bytes(); });
    return bytes;
  }
  uint64_t total = 0;
  std::error_code error;
  for (const Path& file : weight_files(locate_model(model, Fetch::weights).path)) {
    total += file_size(file, error);
    if (error) return std::nullopt;
  }
  return total;
}

}  // namespace planish
