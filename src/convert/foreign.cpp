#include "convert/foreign.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/file_lock.h"
#include "base/process.h"
#include "base/progress.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/user_cache.h"
#include "convert/onnx/import.h"
#include "convert/planish_file.h"
#include "formats/weight_files.h"
#include "hub/hf_name.h"

namespace planish {
namespace {

// Raise it when the converter comes to write something else for the same source.
constexpr int kConverterVersion = 2;
constexpr const char* kConvertedName = "model.onnx";
// From which the converter makes the tokenizer.json that older checkpoints lack.
constexpr std::array kVocabularyFiles{"vocab.txt", "vocab.json", "merges.txt", "added_tokens.json"};

std::string& converter_python() {
  static std::string python;
  return python;
}

// -P keeps the working folder, which may be the model's, off Python's path.
std::vector<std::string> converter_command() {
  const std::string python =
      converter_python().empty() ? environment("PLANISH_PYTHON").value_or("") : converter_python();
  if (!python.empty()) return {python, "-P", "-m", "planish._convert"};
  if (const std::optional<Path> program = find_program("planish-convert")) return {*program};
  return {};
}

std::string lower_extension(const Path& path) { return lower_case(path.extension().string()); }

bool is_saved_model(const Path& path) {
  std::error_code absent;
  return exists(path / "saved_model.pb", absent) || exists(path / "saved_model.pbtxt", absent);
}

// Every file that the converter may read.
std::set<Path> files_of_source(const Path& source) {
  if (!is_directory(source)) return {source};
  static const std::set<std::string> kinds{".json", ".safetensors", ".bin", ".py", ".jinja", ".pb", ".pbtxt"};
  std::set<Path> files;
  for (const auto& entry : std::filesystem::directory_iterator(source))
    if (entry.is_regular_file() && kinds.contains(lower_extension(entry))) files.insert(entry);
  for (const char* name : kVocabularyFiles)
    if (is_regular_file(source / name)) files.insert(source / name);
  for (const char* part : {"variables", "assets"})
    if (is_saved_model(source) && is_directory(source / part))
      for (const auto& entry : std::filesystem::recursive_directory_iterator(source / part))
        if (entry.is_regular_file()) files.insert(entry);
  return files;
}

// Refuses an index that points outside the folder, which the framework would follow.
std::vector<Path> shards_of_source(const Path& source) {
  const auto is_used = [&](const WeightLayout& layout) { return exists(source / layout.index); };
  return is_directory(source) && std::ranges::any_of(kWeightLayouts, is_used) ? weight_files(source)
                                                                              : std::vector<Path>{};
}

std::string digest_of(const void* data, size_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(data, bytes);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// What was converted with trust is kept apart, so that the need for the flag does not depend on the cache.
std::string conversion_key(const std::string& model, const ModelLocation& location, bool trusts_code) {
  constexpr size_t kPiece = size_t{1} << 26;
  std::string facts = fmt::format("{} {} {}\n", planish_version(), kConverterVersion, trusts_code);
  if (!location.revision.empty()) {
    const HfName name = parse_hf_name(model);
    facts += fmt::format("{}@{}:{}", name.id, location.revision, name.file);
    return digest_of(facts.data(), facts.size());
  }
  std::set<Path> files = files_of_source(location.path);
  for (const Path& shard : shards_of_source(location.path)) files.insert(shard);
  for (const Path& file : files) {
    facts += file.lexically_relative(location.path).string() + "\n";
    const MappedFile mapped(file);
    for (std::span<const std::byte> rest = mapped.bytes(); !rest.empty();) {
      check_interrupt();
      const size_t bytes = std::min(rest.size(), kPiece);
      facts += digest_of(rest.data(), bytes);
      release_mapped(rest.data(), bytes);
      rest = rest.subspan(bytes);
    }
  }
  return digest_of(facts.data(), facts.size());
}

// Where the converter writes. One that has outlived a killed planish has a folder of another name.
class ConversionFolder {
 public:
  explicit ConversionFolder(Path target) : parent_(std::move(target.concat(".partial"))) {
    clear();
    make_user_cache_folder(path());
  }
  ConversionFolder(const ConversionFolder&) = delete;
  ConversionFolder& operator=(const ConversionFolder&) = delete;
  ~ConversionFolder() { clear(); }

  Path path() const { return parent_ / std::to_string(getpid()); }

 private:
  void clear() const {
    std::error_code ignored;
    remove_all(parent_, ignored);
  }

  Path parent_;
};

// The converter explains a refusal in error.txt. Its output is only the framework's chatter.
void run_converter(const std::vector<std::string>& command, const Path& folder, const std::string& name) {
  constexpr uint64_t kMaxReasonBytes = 1'000'000;
  const ProcessResult result = run_process(command);
  if (const Path reason = folder / "error.txt"; exists(reason))
    fail("cannot convert {}: {}", name, read_text_file(reason, kMaxReasonBytes));
  if (!result.failure.empty())
    fail("cannot convert {}: {} ended with {}. Check that it has the planish package and enough memory.\n{}", name,
         command[0], result.failure, result.output);
}

void convert_into(const Path& target, const std::string& model, const ModelLocation& location,
                  std::vector<std::string> command, Contents contents, bool trusts_code) {
  make_user_cache_folder(target.parent_path());
  const FileLock lock(Path(target).concat(".lock"), "waiting for another planish to convert " + location.name);
  if (exists(target / kConvertedName)) return;
  const ConversionFolder folder(target);
  command.insert(command.end(), {absolute(location.path), folder.path()});
  if (trusts_code) command.emplace_back("--trust-remote-code");
  if (!location.revision.empty() && is_directory(location.path)) {
    command.insert(command.end(), {"--repository=" + parse_hf_name(model).id, "--revision=" + location.revision});
    if (!exists(location.path / kWeightLayouts[0].single)) {
      if (contents == Contents::shapes)
        fail("{} must be converted first, which needs its weights. `planish inspect` does that.", location.name);
      std::vector<std::string> check = command;
      check.emplace_back("--config-only");
      run_converter(check, folder.path(), location.name);
    }
    locate_model(model, Fetch::weights);
    shards_of_source(location.path);
    for (const char* name : {"processor_config.json", "preprocessor_config.json"})
      fetch_beside(model, name, Need::optional);
    if (!exists(location.path / "tokenizer.json"))
      for (const char* name : kVocabularyFiles) fetch_beside(model, name, Need::optional);
  }
  note(fmt::format("Converting {} with its own framework; this takes a minute or so, and is done once", location.name));
  run_converter(command, folder.path(), location.name);
  remove_all(target);
  rename(folder.path(), target);
}

}  // namespace

bool is_framework_model(const Path& path) {
  static const std::set<std::string> extensions{".pt", ".pth", ".pt2", ".keras", ".h5", ".hdf5"};
  return is_directory(path) ? is_saved_model(path) : extensions.contains(lower_extension(path));
}

Bundle import_foreign(const std::string& model, const ModelLocation& location, std::string_view description,
                      Contents contents, bool trusts_code) try {
  const Path target = user_cache("converted") / conversion_key(model, location, trusts_code);
  if (!exists(target / kConvertedName)) {
    const std::vector<std::string> command = converter_command();
    if (command.empty())
      fail(
          "{} is {}. planish converts such models with its Python package. In planish's source folder, run "
          "`pip install '.[torch]'`, or '.[tensorflow]' for Keras and TensorFlow.",
          location.name, description);
    convert_into(target, model, location, command, contents, trusts_code);
  }
  Bundle bundle = import_onnx(target / kConvertedName, location.name);
  if (const Path made = target / "tokenizer.json"; exists(made))
    bundle.tokenizer.tokenizer_json = read_file(made, kMaxAssetBytes);
  for (const Path& file : files_of_source(location.path)) bundle.files.push_back(file);
  // The importer's count stands, since not all the named constants of an ONNX graph are weights.
  const auto parameters = bundle.facts.parameters;
  record_source(location, bundle);
  bundle.facts.parameters = parameters;
  return bundle;
} catch (const std::filesystem::filesystem_error& error) {
  fail("cannot convert {}: {}: {}. Check that path.", location.name, error.path1().string(), error.code().message());
}

void set_converter_python(std::string python) { converter_python() = std::move(python); }

}  // namespace planish
