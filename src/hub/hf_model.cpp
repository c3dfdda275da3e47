#include "hub/hf_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/units.h"
#include "formats/weight_files.h"
#include "hub/http.h"

namespace planish {
namespace {

// Any of these makes a repository worth a look, if only to say why it cannot be used.
const std::vector<std::string> kMarkerFiles{"config.json", "adapter_config.json", "tokenizer.json"};

// The markers come last, so that an interrupted fetch does not pass offline for a model without a chat template.
const std::vector<std::string> kSmallFiles{
    "generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
    kWeightLayouts[0].index,  "tokenizer.json",        "adapter_config.json",     "config.json"};

constexpr uint64_t kAnnouncedBytes = 10'000'000;

std::vector<std::string> shard_names(const Path& index) {
  std::vector<std::string> files;
  for (const auto& [shard, tensors] : read_shard_index(index)) files.push_back(shard);
  return files;
}

}  // namespace

HfModel::HfModel(HfSettings settings, HfName name)
    : settings_(std::move(settings)), name_(std::move(name)), cache_(settings_.cache, name_.id) {
  if (settings_.offline) why_offline_ = "offline mode is on. Unset HF_HUB_OFFLINE to download it.";
  if (!PLANISH_WITH_HUB) why_offline_ = "this build cannot download. Build with PLANISH_WITH_HUB, or give a folder.";
}

HfServer& HfModel::server() {
#if PLANISH_WITH_HUB
  if (!server_) server_ = connect_hf_server(settings_, name_);
#endif
  PLANISH_CHECK(server_);
  return *server_;
}

ModelLocation HfModel::locate(Fetch what) {
  settle_commit();
  const bool whole = name_.file.empty();
  if (what == Fetch::weights || !whole) fetch(weight_names(), UINT64_MAX);
  // A branch that works offline is not moved to a commit whose weights are not here yet.
  const std::optional<std::string> before = cache_.commit_of(name_.revision);
  if (before != commit_ && why_offline_.empty() && (!before || !has_weights(*before) || has_weights(commit_)))
    cache_.record_revision(name_.revision, commit_);
  if (whole) return {cache_.snapshot(commit_), name_.repository(), commit_, true};
  return {cache_.snapshot(commit_) / name_.file, name_.repository() + ":" + name_.file, commit_, true};
}

void HfModel::fetch_beside(const Path& relative, Need need) {
  settle_commit();
  const std::string file = (Path(name_.file).parent_path() / relative).lexically_normal();
  if (!is_contained_name(file)) return;
  if (need == Need::if_present && !exists(file)) return;
  if (need != Need::optional) {
    if (why_offline_.empty() && !exists(file))
      fail("{} lacks {}, which {} needs. Try another revision of the model.", name_.repository(), file, name_.file);
    return fetch({file}, UINT64_MAX);
  }
  patient_ = false;  // the model itself is here, and must not wait for the network
  try {
    if (exists(file)) fetch({file}, kMaxJsonBytes);
  } catch (const RemoteError& error) {
    warn(fmt::format("going on without {} of {}: {}", file, name_.repository(), error.what()));
    why_offline_ = error.what();
  }
  patient_ = true;
}

std::optional<uint64_t> HfModel::weight_bytes() {
  settle_commit();
  uint64_t total = 0;
  for (const std::string& file : weight_names()) {
    std::error_code missing;
    std::optional<uint64_t> bytes = file_size(cache_.snapshot(commit_) / file, missing);
    if (missing) bytes = why_offline_.empty() ? describe(file).bytes : std::nullopt;
    if (!bytes) return std::nullopt;
    total += *bytes;
  }
  return total;
}

void HfModel::settle_commit() {
  if (settled_) return;
  const std::optional<std::string> cached = cache_.commit_of(name_.revision);
  const auto is_cached = [&](const std::string& file) { return cached && cache_.has(*cached, file); };
  const bool usable = name_.file.empty() ? std::ranges::any_of(kMarkerFiles, is_cached) : is_cached(name_.file);
  if (why_offline_.empty()) {
    try {
      // Waiting out a failure is pointless when the cache has it all.
      settle_online(!usable || (name_.file.empty() && !has_weights(*cached)));
    } catch (const RemoteError& error) {
      if (!usable) fail<RemoteError>("cannot download {}: {}", name_.repository(), error.what());
      warn(fmt::format("using the cached copy of {}: {}", name_.repository(), error.what()));
      why_offline_ = error.what();
    }
  }
  if (!why_offline_.empty()) {
    if (!usable) fail_not_cached(name_.file.empty() ? name_.repository() : name_.file + " of " + name_.repository());
    commit_ = *cached;
  }
  settled_ = patient_ = true;
}

void HfModel::settle_online(bool patient) {
  patient_ = patient;
  described_.clear();
  commit_ = is_commit(name_.revision) ? name_.revision : "";
  const std::vector<std::string> markers = name_.file.empty() ? kMarkerFiles : std::vector{name_.file};
  // A mirror may name no commit when it says that a file is missing.
  for (const std::string& file : markers) {
    if (!commit_.empty()) break;
    HfFileInfo info = server().describe(name_.revision, file, patient_);
    commit_ = info.commit;
    if (!commit_.empty()) described_[file] = std::move(info);
  }
  if (commit_.empty() || std::ranges::none_of(markers, [&](const std::string& file) { return exists(file); }))
    fail_not_a_model();
  if (!name_.file.empty()) return;
  std::vector<std::string> present;
  std::ranges::copy_if(kSmallFiles, std::back_inserter(present), [&](const std::string& file) { return exists(file); });
  fetch(present, kMaxJsonBytes);
}

void HfModel::fail_not_cached(const std::string& what) const {
  fail("{} is not in the cache at {}, and {}", what, settings_.cache.string(), why_offline_);
}

void HfModel::fail_not_a_model() {
  const std::set<std::string> files = server().list(name_.revision);
  if (commit_.empty() && files.empty())
    fail<RemoteError>("{} was not found on the disk or on Hugging Face. Check the spelling of the name and revision.",
                      name_.file.empty() ? "it" : name_.file);
  if (!name_.file.empty()) fail("{} has no file {}. Check the name after the colon.", name_.repository(), name_.file);
  if (!files.empty() && std::ranges::none_of(files, [](const std::string& f) { return f.ends_with(".safetensors"); }))
    lone_weight_file(name_.repository(), files);  // explains other formats
  fail("{} has no config.json, so it is not a transformers model. Check the name and revision.", name_.repository());
}

const HfFileInfo& HfModel::describe(const std::string& file) {
  auto found = described_.find(file);
  if (found == described_.end()) found = described_.emplace(file, server().describe(commit_, file, patient_)).first;
  return found->second;
}

// Offline, whether the file is in the cache.
bool HfModel::exists(const std::string& file) {
  if (cache_.has(commit_, file)) return true;
  if (!why_offline_.empty() || cache_.known_absent(commit_, file)) return false;
  const HfFileInfo& info = describe(file);
  if (!info.exists() && info.commit == commit_) cache_.record_absent(commit_, file);
  return info.exists();
}

void HfModel::fetch(const std::vector<std::string>& files, uint64_t max_bytes) {
  std::vector<std::string> missing;
  uint64_t bytes = 0;
  for (const std::string& file : files) {
    if (cache_.has(commit_, file)) continue;
    if (!why_offline_.empty()) fail_not_cached(file + " of " + name_.repository());
    if (!exists(file))
      fail("{} lacks {}, which its index lists. Try another revision of the model.", name_.repository(), file);
    const HfFileInfo& info = describe(file);
    const uint64_t size = info.bytes.value_or(0);
    if (size > max_bytes)
      fail("{} of {} has {}, and the limit for such a file is {}. Check that it is the right model.", file,
           name_.repository(), bytes_text(size), bytes_text(max_bytes));
    bytes += std::min(size - std::min(size, cache_.bytes_present(info.etag)), UINT64_MAX - bytes);
    missing.push_back(file);
  }
  if (missing.empty()) return;
  cache_.require_space(bytes, name_.repository());
  if (bytes >= kAnnouncedBytes)
    note(fmt::format("downloading {} of {} to {}", bytes_text(bytes), name_.repository(), settings_.cache.string()));
  for (const std::string& file : missing) {
    const HfFileInfo& info = describe(file);
    const FileLock lock = cache_.lock_blob(info.etag, file);
    if (cache_.has(commit_, file)) continue;
    server().fetch_blob(file, info, cache_, max_bytes);
    cache_.add_to_snapshot(commit_, file, info.etag);
  }
}

std::vector<std::string> HfModel::weight_names() {
  if (!name_.file.empty()) return {name_.file};
  // Safetensors that are all here must not wait for the network.
  if (std::vector<std::string> cached = cached_weight_files(commit_);
      !cached.empty() && !has_torch_extension(cached[0]))
    return cached;
  for (const auto& [single, index] : kWeightLayouts) {
    if (exists(single)) return {single};
    if (!exists(index)) continue;
    fetch({index}, kMaxJsonBytes);
    return shard_names(cache_.snapshot(commit_) / index);
  }
  if (why_offline_.empty()) return {lone_weight_file(name_.repository(), server().list(commit_))};
  const std::set<std::string> cached = file_names_in(cache_.snapshot(commit_));
  if (std::ranges::none_of(cached, has_torch_extension)) return {kWeightLayouts[0].single};
  return {lone_weight_file(name_.repository(), cached)};
}

// None unless they are complete.
std::vector<std::string> HfModel::cached_weight_files(const std::string& commit) const {
  for (const auto& [single, index] : kWeightLayouts) {
    if (cache_.has(commit, single)) return {single};
    if (!cache_.has(commit, index)) continue;
    const std::vector<std::string> shards = shard_names(cache_.snapshot(commit) / index);
    const auto is_cached = [&](const std::string& shard) { return cache_.has(commit, shard); };
    return std::ranges::all_of(shards, is_cached) ? shards : std::vector<std::string>{};
  }
  return {};
}

bool HfModel::has_weights(const std::string& commit) const {
  return !cached_weight_files(commit).empty() ||
         std::ranges::any_of(kAdapterWeights, [&](const char* file) { return cache_.has(commit, file); });
}

}  // namespace planish
