#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "report/report.h"

namespace planish {
namespace {

constexpr uint64_t kMostResultBytes = 64'000'000;
constexpr std::array<const char*, 5> kResultCommands{"bench", "eval", "quantize", "compress",
                                                     "analyze"};  // as in ResultKind
constexpr const char* kResultAdvice =
    "Give a file from bench -o, or the --json of eval, quantize, compress or analyze.";

// The first files did not name their format.
std::string guessed_format(const Json& contents) {
  if (contents.contains("results"))
    return contents.contains("data") && !contents.contains("settings") ? "planish.eval" : "planish.bench";
  return contents.contains("output") && contents.contains("source_bytes") ? "planish.quantize" : "";
}

void require_known_version(const ResultFile& file) {
  const Json version = file.contents.value("version", Json(1));
  if (!version.is_number() || version < 1)
    fail("{} has {} for its version, which must be a number from 1 up. {}", file.name, printable(json_text(version)),
         kResultAdvice);
  if (version > kResultVersion)
    fail("{} has results of version {}, and this planish reads up to version {}. Update planish.", file.name,
         json_text(version), kResultVersion);
}

}  // namespace

ResultFile read_result_file(const Path& path) {
  ResultFile file{path.string(), parse_json(read_text_file(path, kMostResultBytes), path.string())};
  result_kind(file);
  return file;
}

ResultKind result_kind(const ResultFile& file) {
  const Json& contents = file.contents;
  const Json format = contents.is_object() ? contents.value("format", Json(guessed_format(contents))) : Json();
  const auto command = std::ranges::find_if(
      kResultCommands, [&](const char* name) { return format == fmt::format("planish.{}", name); });
  if (command == kResultCommands.end()) fail("{} does not hold planish's results. {}", file.name, kResultAdvice);
  require_known_version(file);
  if (contents.value("dry_run", Json()) == true)
    fail("{} holds an estimate, and no measurements. Run quantize without --dry-run.", file.name);
  return static_cast<ResultKind>(command - kResultCommands.begin());
}

void require_result_kind(const ResultFile& file, ResultKind kind) {
  if (const ResultKind found = result_kind(file); found != kind)
    fail("{0} holds results of {1}, not of {2}. Give a file that planish {2} wrote.", file.name,
         kResultCommands[static_cast<int>(found)], kResultCommands[static_cast<int>(kind)]);
}

}  // namespace planish
