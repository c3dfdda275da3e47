#include "hub/ngc.h"

#include <algorithm>

#include "base/base64.h"
#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/units.h"
#include "base/user_cache.h"
#include "formats/gguf.h"
#include "formats/weight_files.h"
#include "hub/hf_name.h"

namespace planish {
namespace {

constexpr size_t kMaxNgcFiles = 10'000;

bool has_extension(const std::string& file, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, lower_case(Path(file).extension().string())) > 0;
}

bool is_ngc_companion(const std::string& file) { return has_extension(file, {".json", ".jinja", ".txt", ".model"}); }

bool lies_in(const std::string& file, const Path& folder) {
  return folder.empty() || file.starts_with(folder.string() + "/");
}

// Empty unless it is Base64.
std::string hex_of_base64(std::string_view text) {
  std::string hex;
  for (const char byte : from_base64(text).value_or("")) hex += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return hex;
}

Checksum listed_checksum(const Json& entry, const std::string& origin) {
  for (const char* key : {"sha256_base64", "sha256"}) {
    if (!entry.contains(key) || !entry[key].is_string()) continue;
    const std::string text = entry[key];
    if (text.empty()) continue;
    const std::string hex = is_hex(lower_case(text), 64) ? lower_case(text) : hex_of_base64(text);
    if (!is_hex(hex, 64)) fail("{} has a {} that is no SHA-256. Try again later.", origin, key);
    return {Checksum::Kind::sha256, hex};
  }
  return {};
}

// The folder of a checkpoint or an adapter, or else the only file that is a whole model.
std::string ngc_entry(const NgcName& name, const std::vector<NgcFile>& files) {
  std::set<std::string> folders;
  std::set<std::string> models;
  for (const NgcFile& file : files) {
    const Path path = file.path;
    const auto holds_weights = [&](const NgcFile& other) {
      return lies_in(other.path, path.parent_path()) &&
             (has_torch_extension(other.path) || has_extension(other.path, {".safetensors"}));
    };
    if ((path.filename() == "config.json" || path.filename() == "adapter_config.json") && folders.size() < 2 &&
        std::ranges::any_of(files, holds_weights))
      folders.insert(path.parent_path());
    const std::vector<std::string> parts = gguf_part_names(file.path);
    if (has_extension(file.path, {".planish", ".gguf", ".onnx", ".pt", ".pth", ".pt2", ".keras", ".h5"}))
      models.insert(parts.empty() ? file.path : parts[0]);
  }
  if (std::ranges::count(files, "config.json", &NgcFile::path) && folders.contains("")) return "";
  const std::set<std::string>& found = folders.empty() ? models : folders;
  if (found.empty())
    fail("{} has no checkpoint, GGUF, ONNX, PyTorch or Keras file, but {}. Use a version in one of those formats.",
         name.text, files.empty() ? "is empty" : "files such as " + printable(files[0].path));
  if (found.size() > 1)
    fail("{0} holds several models, such as {1} and {2}. Name one, as in {0}:{2}.", name.text,
         printable(*found.begin()), printable(*found.rbegin()));
  return *found.begin();
}

}  // namespace

NgcName NgcName::parse(std::string_view name) {
  constexpr size_t kMaxPart = 255;
  NgcName parsed{.text = std::string(name)};
  const auto take = [](std::string_view& rest, char separator) {
    const std::string part(rest.substr(0, rest.find(separator)));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    return part;
  };
  std::string_view rest = name.substr(kNgcPrefix.size());
  const std::string repository = take(rest, ':');
  parsed.version = take(rest, ':');
  parsed.file = rest;
  rest = repository;
  parsed.organization = take(rest, '/');
  const bool has_team = rest.find('/') != std::string_view::npos;
  if (has_team) parsed.team = take(rest, '/');
  parsed.model = rest;
  const auto is_plain = [](const std::string& part) { return is_plain_word(part, kMaxPart); };
  if (!std::ranges::all_of(std::array{parsed.organization, parsed.model, parsed.version}, is_plain) ||
      (has_team && !is_plain(parsed.team)) || (!parsed.file.empty() && !is_contained_name(parsed.file)))
    fail("{} is no valid name. Write ngc:ORG/NAME:VERSION or ngc:ORG/TEAM/NAME:VERSION.", printable(name));
  return parsed;
}

void check_ngc_file_count(size_t count, const std::string& origin) {
  if (count > kMaxNgcFiles) fail("{} has more than {} files. Check that it is the right model.", origin, kMaxNgcFiles);
}

std::vector<NgcFile> read_ngc_listing(std::string_view text, const std::string& origin) {
  const Json listing = parse_json(text, origin);
  if (!listing.contains("modelFiles") || !listing["modelFiles"].is_array())
    fail("{} has no modelFiles. Check NGC_CLI_API_URL, and that no login page is in the way.", origin);
  check_ngc_file_count(listing["modelFiles"].size(), origin);
  std::vector<NgcFile> files;
  for (const Json& entry : listing["modelFiles"]) {
    if (!entry.contains("path") || !entry["path"].is_string() || !entry.contains("sizeInBytes") ||
        !entry["sizeInBytes"].is_number_unsigned())
      fail("{} has a file without a path or a size. Try again later.", origin);
    const std::string path = entry["path"];
    if (!is_contained_name(path))
      fail("{} has '{}', which is not a file in the model's folder. Do not use this model.", origin, printable(path));
    files.push_back({path, entry["sizeInBytes"], listed_checksum(entry, origin)});
  }
  return files;
}

NgcChoice choose_ngc_files(const NgcName& name, const std::vector<NgcFile>& files) {
  NgcChoice choice{name.file.empty() ? ngc_entry(name, files) : name.file};
  const bool is_file = std::ranges::count(files, choice.entry, &NgcFile::path) > 0;
  const Path folder = is_file ? Path(choice.entry).parent_path() : Path(choice.entry);
  const bool has_safetensors = std::ranges::any_of(files, [&](const NgcFile& file) {
    return lies_in(file.path, folder) && has_extension(file.path, {".safetensors"});
  });
  const std::vector<std::string> parts = gguf_part_names(choice.entry);
  const auto is_needed = [&](const NgcFile& file) {
    const std::string& path = file.path;
    if (!lies_in(path, folder)) return false;
    if (path == choice.entry || is_ngc_companion(path)) return true;
    if (!is_file) return has_safetensors ? has_extension(path, {".safetensors"}) : has_torch_extension(path);
    // External data may have any name.
    if (has_extension(choice.entry, {".onnx"}))
      return !has_extension(path, {".onnx", ".engine", ".plan", ".nemo", ".safetensors"});
    return std::ranges::binary_search(parts, path);
  };
  std::ranges::copy_if(files, std::back_inserter(choice.files), is_needed);
  if (choice.files.empty()) fail("{}: that version has no such file. Check the name after the last colon.", name.text);
  for (const NgcFile& file : choice.files)
    if (file.path != choice.entry && is_ngc_companion(file.path) && file.bytes > kMaxJsonBytes)
      fail("{} of {} has {}, and the limit for such a file is {}. Download the model yourself, and give its folder.",
           printable(file.path), name.text, bytes_text(file.bytes), bytes_text(kMaxJsonBytes));
  return choice;
}

ModelLocation locate_ngc(const NgcName& name) {
  const Path folder =
      user_cache("ngc") / name.organization / (name.team.empty() ? "no-team" : name.team) / name.model / name.version;
  const Path listing = folder / "files.json";
  const auto cached = [&]() -> std::optional<ModelLocation> {
    std::error_code missing;
    if (!exists(listing, missing)) return std::nullopt;
    const NgcChoice choice = choose_ngc_files(name, read_ngc_listing(read_file(listing, kMaxJsonBytes), listing));
    for (const NgcFile& file : choice.files)
      if (file_size(folder / "files" / file.path, missing) != file.bytes || missing) return std::nullopt;
    return ModelLocation{.path = folder / "files" / choice.entry, .name = name.text, .is_downloaded = true};
  };
  if (const std::optional<ModelLocation> location = cached()) return *location;
#if PLANISH_WITH_HUB
  pull_ngc(name, folder, listing);
#endif
  const std::optional<ModelLocation> location = cached();
  if (!location)
    fail("{} is not in the cache at {}, and this build cannot download. Give a file or a folder.", name.text,
         folder.string());
  return *location;
}

}  // namespace planish
