#include "convert/planish_file.h"

#include <zstd.h>

#include <set>

#include "base/error.h"
#include "convert/facts_json.h"
#include "convert/graph_json.h"
#include "formats/checksum.h"
#include "ir/vptq_matrix.h"

namespace planish {
namespace {

constexpr const char* kVersionKey = "planish.format";
constexpr const char* kMeasurementsKey = "planish.measurements";
constexpr const char* kManifest = "planish/manifest.json";
constexpr const char* kChecksums = "planish/checksums";
constexpr size_t kMeasurementRoom = 1536;

std::string asset_name(const char* file) { return fmt::format("planish/{}", file); }

// Where a constant's parts are stored: under its own name, unless that is empty or taken.
class PartNames {
 public:
  std::vector<std::string> next(size_t index, std::string name, const Encoding& encoding) {
    if (name.empty() || name.find('/') != std::string::npos || name == "__metadata__" || !used_.insert(name).second)
      name = fmt::format("constants/{}", index);
    std::vector<std::string> names{name};
    for (size_t part = 1; encoding.is_vptq() && part < VptqMatrix::kParts; ++part)
      names.push_back(fmt::format("{}/v{}", name, part));
    for (const auto& [role, levels] :
         {std::pair{'s', &encoding.scales}, {'z', &encoding.zero_points}, {'o', &encoding.offsets}})
      for (size_t level = 0; level < levels->size(); ++level)
        names.push_back(fmt::format("{}/{}{}", name, role, level));
    return names;
  }

 private:
  std::set<std::string> used_;
};

Tensor compressed(std::string_view text) {
  constexpr int kLevel = 16;  // higher levels take seconds to save a few more per cent
  auto bytes = std::make_shared<std::string>(ZSTD_compressBound(text.size()), '\0');
  const size_t size = ZSTD_compress(bytes->data(), bytes->size(), text.data(), text.size(), kLevel);
  PLANISH_CHECK(!ZSTD_isError(size));
  return {DType::u8, {static_cast<int64_t>(size)}, bytes->data(), bytes};
}

std::string decompressed(const Tensor& tensor, std::string_view what) {
  const uint64_t size = ZSTD_getFrameContentSize(tensor.data(), tensor.bytes());
  std::string text(size <= kMaxAssetBytes ? size : 0, '\0');
  if (size > kMaxAssetBytes || ZSTD_decompress(text.data(), size, tensor.data(), tensor.bytes()) != size)
    fail("{} cannot be unpacked", what);
  return text;
}

// The same bytes under another type of one byte.
Tensor retyped(const Tensor& tensor, DType dtype) {
  if (size_of(tensor.dtype()) != 1 || size_of(dtype) != 1) fail("a tensor does not have its stated type");
  return {dtype, tensor.shape(), tensor.data(), std::make_shared<Tensor>(tensor)};
}

std::map<std::string, std::string> header_metadata(const std::string& measurements) {
  return {{kVersionKey, std::to_string(kFormatVersion)}, {kMeasurementsKey, measurements}};
}

std::vector<TensorEntry> entries_of(const std::vector<std::pair<std::string, Tensor>>& contents) {
  std::vector<TensorEntry> entries;
  entries.reserve(contents.size());
  for (const auto& [name, tensor] : contents) entries.push_back({name, tensor.dtype(), tensor.shape()});
  return entries;
}

std::string header_with_room(const std::vector<TensorEntry>& entries) {
  return safetensors_header(entries, header_metadata(""),
                            safetensors_header(entries, header_metadata("")).size() + kMeasurementRoom);
}

class CheckedTensors {
 public:
  explicit CheckedTensors(const std::map<std::string, Tensor>& tensors) : tensors_(tensors) {
    const auto stored = tensors.find(kChecksums);
    if (stored == tensors.end() || stored->second.dtype() != DType::u64 || stored->second.size() != tensors.size() - 1)
      fail("its list of checksums is missing or does not fit");
    const uint64_t* next = stored->second.values<uint64_t>().data();
    for (const auto& [name, tensor] : tensors)
      if (name != kChecksums) unread_[name] = *next++;
  }

  bool has(const std::string& name) const { return unread_.contains(name); }

  Tensor take(const std::string& name) {
    if (!has(name)) fail("the tensor {} is missing", name);
    if (checksum(tensors_.at(name)) != unread_.extract(name).mapped()) fail("the tensor {} fails its checksum", name);
    return tensors_.at(name);
  }

  // A damaged name would otherwise make an optional file seem absent.
  void require_all_taken() const {
    if (!unread_.empty()) fail("the tensor {} belongs to nothing", unread_.begin()->first);
  }

 private:
  const std::map<std::string, Tensor>& tensors_;
  std::map<std::string, uint64_t> unread_;
};

void read_contents(const SafetensorsFile& file, Contents contents, Bundle& bundle) {
  CheckedTensors tensors(file.tensors());
  for (const auto& [name, member] : kTokenizerFiles)
    if (tensors.has(asset_name(name))) bundle.tokenizer.*member = decompressed(tensors.take(asset_name(name)), name);
  if (contents == Contents::tokenizer) return;

  const Json manifest = parse_json(decompressed(tensors.take(kManifest), kManifest), kManifest);
  bundle.facts = facts_from_json(manifest);
  if (const auto found = file.metadata().find(kMeasurementsKey);
      found != file.metadata().end() && !found->second.empty())
    bundle.facts.measurements = json_text(parse_json(found->second, kMeasurementsKey));

  PartNames names;
  bundle.graph = graph_from_json(manifest.at("graph"), [&](const StoredConstant& stored) {
    std::vector<Tensor> parts;
    for (const std::string& part : names.next(stored.index, stored.name, stored.encoding))
      parts.push_back(tensors.take(part));
    if (stored.narrow_dtype) parts[0] = retyped(parts[0], *stored.narrow_dtype);
    const auto constant = std::make_shared<const EncodedTensor>(stored.shape, stored.encoding, std::move(parts));
    if (stored.encoding.is_vptq() && !VptqMatrix(*constant).has_sound_order())
      fail("the order of the columns of {} is no permutation", stored.name);
    return constant;
  });
  tensors.require_all_taken();
}

}  // namespace

Bundle read_planish(const Path& path, const std::string& name, Contents contents) {
  const SafetensorsFile file(path, name);
  const auto version = file.metadata().find(kVersionKey);
  if (version == file.metadata().end())
    fail("{} holds tensors but is not a .planish file. Give the folder that holds it and its config.json.", name);
  if (version->second != std::to_string(kFormatVersion))
    fail("{} has format version {}, and this planish reads version {}. Upgrade planish.", name, version->second,
         kFormatVersion);

  Bundle bundle{.name = name, .tokenizer = {.origin = name}, .bytes = file.bytes(), .files = {path}};
  try {
    read_contents(file, contents, bundle);
  } catch (const Interrupted&) {
    throw;
  } catch (const std::exception& error) {
    fail("cannot load {}: {}. If it is damaged, copy or quantize it again.", name, cause_of(error));
  }
  return bundle;
}

PlanishWriter::PlanishWriter(ModelFacts facts, const TokenizerFiles& tokenizer) : facts_(std::move(facts)) {
  for (const auto& [name, member] : kTokenizerFiles)
    if (!(tokenizer.*member).empty()) assets_.emplace_back(asset_name(name), compressed(tokenizer.*member));
}

PlanishWriter::Contents PlanishWriter::contents(const Graph& graph) const {
  Values stored;
  Json manifest = facts_to_json(facts_);
  manifest["graph"] = graph_to_json(graph, stored);

  Contents all = assets_;
  all.emplace_back(kManifest, compressed(json_text(manifest)));
  PartNames names;
  for (size_t index = 0; const Value* value : stored) {
    const std::vector<std::string> parts = names.next(index++, value->name, value->type.encoding);
    const EncodedTensor constant = value->constant->stored();
    value->constant->release();
    for (size_t part = 0; const Tensor& tensor : constant.parts())
      all.emplace_back(parts[part++], is_narrow(tensor.dtype()) ? retyped(tensor, DType::u8) : tensor);
  }
  all.emplace_back(kChecksums, Tensor(DType::u64, {std::ssize(all)}));
  // safetensors allows no padding, so wider elements go first to keep all of them aligned.
  std::ranges::stable_sort(all, std::greater{}, [](const auto& entry) { return size_of(entry.second.dtype()); });
  return all;
}

uint64_t PlanishWriter::file_bytes(const Graph& graph) const {
  const Contents all = contents(graph);
  uint64_t bytes = header_with_room(entries_of(all)).size();
  for (const auto& [name, tensor] : all) bytes += tensor.bytes();
  return bytes;
}

void PlanishWriter::write(const Graph& graph, OutputFile& file) {
  const Contents all = contents(graph);
  const std::map<std::string, Tensor> by_name(all.begin(), all.end());
  uint64_t* next = by_name.at(kChecksums).values<uint64_t>().data();
  for (const auto& [name, tensor] : by_name)
    if (name != kChecksums) *next++ = checksum(tensor);

  entries_ = entries_of(all);
  file.append(header_with_room(entries_));
  header_bytes_ = file.size();
  for (const auto& [name, tensor] : all) {
    file.append(tensor.data(), tensor.bytes());
    release_mapped(tensor.data(), tensor.bytes());
  }
}

void PlanishWriter::write_measurements(const std::string& json, OutputFile& file) const {
  const std::string header = safetensors_header(entries_, header_metadata(json), header_bytes_);
  PLANISH_CHECK(header.size() == header_bytes_);
  file.write_at(0, header.data(), header.size());
}

}  // namespace planish
