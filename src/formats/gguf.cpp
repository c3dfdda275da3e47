#include "formats/gguf.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/dtype.h"
#include "base/strings.h"
#include "base/tensor.h"
#include "formats/byte_reader.h"

namespace planish {
namespace {

constexpr uint64_t kMaxGgufEntries = 1 << 20;
constexpr uint64_t kMaxGgufArray = 1 << 24;
constexpr size_t kMaxGgufKeyBytes = 65535;
constexpr size_t kMaxGgufNameBytes = 255;
constexpr uint32_t kMaxGgufRank = 4;
constexpr int kMaxGgufParts = 1000;

struct GgmlBlock {
  int64_t elements;
  int64_t bytes;
};

std::optional<GgmlBlock> ggml_block(uint32_t type) {
  static const std::map<uint32_t, GgmlBlock> blocks{
      {0, {1, 4}},      {1, {1, 2}},      {2, {32, 18}},   {3, {32, 20}},    {6, {32, 22}},    {7, {32, 24}},
      {8, {32, 34}},    {9, {32, 40}},    {10, {256, 84}}, {11, {256, 110}}, {12, {256, 144}}, {13, {256, 176}},
      {14, {256, 210}}, {15, {256, 292}}, {16, {256, 66}}, {17, {256, 74}},  {18, {256, 98}},  {19, {256, 50}},
      {20, {32, 18}},   {21, {256, 110}}, {22, {256, 82}}, {23, {256, 136}}, {24, {1, 1}},     {25, {1, 2}},
      {26, {1, 4}},     {27, {1, 8}},     {28, {1, 8}},    {29, {256, 56}},  {30, {1, 2}},     {34, {256, 54}},
      {35, {256, 66}},  {39, {32, 17}},   {40, {64, 36}},  {41, {128, 18}}};
  const auto found = blocks.find(type);
  return found == blocks.end() ? std::nullopt : std::optional(found->second);
}

void read_gguf_start(ByteReader& reader) {
  if (reader.take(kGgufMagic.size()) != kGgufMagic)
    fail("{} is not a GGUF file: it does not start with GGUF. Check the path, or fetch it again.", reader.file());
  const auto version = reader.number<uint32_t>();
  if (version != 0 && (version & 0xffff) == 0)
    fail("{} is a big-endian GGUF file. Convert it with gguf-convert-endian.", reader.file());
  if (version != 2 && version != 3)
    fail("{} is GGUF of version {}, and planish reads 2 and 3. Convert the model again.", reader.file(), version);
}

GgufValue read_gguf_value(ByteReader& reader, std::string_view key) {
  auto type = reader.number<uint32_t>();
  uint64_t count = 1;
  if (type == kGgufArray) {
    type = reader.number<uint32_t>();
    count = reader.number<uint64_t>();
  }
  if (type == kGgufArray || type >= kGgufNumbers.size() || count > kMaxGgufArray)
    reader.fail_corrupt(fmt::format("{} is of an unknown type, nested or too long", printable(key)));
  const std::string_view start = reader.rest();
  if (type != kGgufText) reader.take(count, size_of(kGgufNumbers[type]));
  for (uint64_t index = 0; type == kGgufText && index < count; ++index) reader.counted<uint64_t>();
  return {fmt::format("{}: {}", reader.file(), printable(key)), type, count,
          start.substr(0, start.size() - reader.rest().size())};
}

struct GgufPlacement {
  std::string name;
  GgufTensor tensor;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

GgufPlacement read_gguf_placement(ByteReader& reader) {
  const std::string_view name = reader.counted<uint64_t>();
  const auto require = [&](bool is_sound, std::string_view flaw) {
    if (!is_sound) reader.fail_corrupt(fmt::format("tensor '{}' {}", printable(name), flaw));
  };
  require(name.size() <= kMaxGgufNameBytes, "has too long a name");
  GgufPlacement placed{std::string(name)};
  std::vector<int64_t>& shape = placed.tensor.shape;
  const auto rank = reader.number<uint32_t>();
  require(rank <= kMaxGgufRank, "has more than 4 axes");
  int64_t elements = 1;
  while (shape.size() < rank) {
    const auto length = reader.number<int64_t>();
    require(length > 0 && length <= kMaxElements / elements, "is empty or too large");
    shape.insert(shape.begin(), length);
    elements *= length;
  }
  placed.tensor.type = reader.number<uint32_t>();
  placed.offset = reader.number<uint64_t>();
  const std::optional<GgmlBlock> block = ggml_block(placed.tensor.type);
  if (!block)
    fail("{}: tensor '{}' has the ggml type {}, which planish does not know. Use a file of another type.",
         reader.file(), printable(name), placed.tensor.type);
  require((shape.empty() ? 1 : shape.back()) % block->elements == 0, "has rows that are not whole blocks");
  placed.bytes = elements / block->elements * block->bytes;
  return placed;
}

}  // namespace

bool GgufValue::is_text() const { return type_ == kGgufText; }

void GgufValue::refuse(std::string_view why) const { fail("{} {}.", where_, why); }

std::vector<double> GgufValue::numbers() const {
  if (is_text()) refuse("holds text where numbers belong. Convert the model again");
  const Tensor aligned(kGgufNumbers[type_], {static_cast<int64_t>(count_)});
  std::ranges::copy(bytes_, static_cast<char*>(aligned.data()));
  std::vector<double> values(count_);
  if (count_ > 0) convert_elements(aligned.data(), aligned.dtype(), values.data(), DType::f64, aligned.size());
  return values;
}

std::vector<std::string_view> GgufValue::texts() const {
  if (!is_text()) refuse("holds numbers where text belongs. Convert the model again");
  ByteReader reader(bytes_, where_);
  std::vector<std::string_view> values(count_);
  for (std::string_view& value : values) value = reader.counted<uint64_t>();
  return values;
}

double GgufValue::number() const {
  const std::vector<double> values = numbers();
  if (values.empty() || std::ranges::count(values, values[0]) != count_)
    refuse("must be one number; planish has no settings that differ by layer");
  return values[0];
}

std::string_view GgufValue::text() const {
  if (count_ != 1) refuse("must be one text. Convert the model again");
  return texts()[0];
}

GgufFile::GgufFile(const Path& path, std::string name)
    : name_(std::move(name)), mapping_(std::make_shared<MappedFile>(path)) {
  ByteReader reader(as_text(mapping_->bytes()), name_);
  read_gguf_start(reader);
  const auto tensor_count = reader.number<uint64_t>();
  const auto key_count = reader.number<uint64_t>();
  if (std::max(tensor_count, key_count) > kMaxGgufEntries)
    reader.fail_corrupt(fmt::format("it claims more than {} tensors or keys", kMaxGgufEntries));
  while (metadata_.size() < key_count) {
    const std::string_view key = reader.counted<uint64_t>();
    if (key.size() > kMaxGgufKeyBytes || !metadata_.emplace(key, read_gguf_value(reader, key)).second)
      reader.fail_corrupt(fmt::format("the key {} is repeated or too long", printable(key)));
  }
  std::vector<GgufPlacement> placements;
  while (placements.size() < tensor_count) placements.push_back(read_gguf_placement(reader));

  const double stated = number("general.alignment", kGgufAlignment);
  const uint32_t alignment = stated >= 1 && stated <= UINT32_MAX ? static_cast<uint32_t>(stated) : 0;
  if (!std::has_single_bit(alignment)) reader.fail_corrupt("general.alignment is not a power of two");
  const auto position = [&] { return mapping_->bytes().size() - reader.rest().size(); };
  const uint64_t data_start = round_up(static_cast<int64_t>(position()), alignment);
  std::ranges::sort(placements, {}, &GgufPlacement::offset);
  for (GgufPlacement& placed : placements) {
    if (placed.offset % alignment != 0 || placed.offset > INT64_MAX || data_start + placed.offset < position())
      reader.fail_corrupt(fmt::format("tensor '{}' is misaligned or overlaps another", printable(placed.name)));
    reader.take(data_start + placed.offset - position());
    placed.tensor.bytes = std::as_bytes(std::span(reader.take(placed.bytes)));
    placed.tensor.owner = mapping_;
    if (!tensors_.emplace(placed.name, placed.tensor).second)
      reader.fail_corrupt(fmt::format("it has two tensors named '{}'", printable(placed.name)));
  }
}

const GgufValue* GgufFile::find(const std::string& key) const {
  const auto found = metadata_.find(key);
  return found == metadata_.end() ? nullptr : &found->second;
}

const GgufValue& GgufFile::at(const std::string& key) const {
  if (!find(key)) fail("{} lacks the key {}. Convert the model again.", name_, printable(key));
  return *find(key);
}

double GgufFile::number(const std::string& key, double fallback) const {
  return find(key) ? at(key).number() : fallback;
}

std::string GgufFile::text(const std::string& key, std::string_view fallback) const {
  return std::string(find(key) ? at(key).text() : fallback);
}

int64_t GgufFile::parts() const {
  return static_cast<int64_t>(std::clamp<double>(number("split.count", 1), 1, kMaxGgufParts));
}

void GgufFile::append(const GgufFile& part) {
  if (part.parts() != parts() || part.number("split.no", 0) != static_cast<double>(++appended_))
    fail("{} is not part {} of {}. Fetch all the parts again.", part.name_, appended_ + 1, name_);
  for (const auto& entry : part.tensors_)
    if (!tensors_.insert(entry).second)
      fail("{} repeats tensor '{}' of another part. Fetch all the parts again.", part.name_, printable(entry.first));
}

bool is_gguf_file(const Path& path) {
  std::error_code ignored;
  return is_regular_file(path, ignored) && (lower_case(path.extension().string()) == ".gguf" ||
                                            as_text(MappedFile(path).bytes()).starts_with(kGgufMagic));
}

std::vector<std::string> gguf_part_names(const std::string& file_name) {
  const size_t stem = file_name.size() - std::string_view("-00001-of-00002.gguf").size();
  if (stem > file_name.size()) return {};
  int count = 0;
  std::from_chars(&file_name[stem + 10], &file_name[stem + 15], count);
  std::vector<std::string> names;
  for (int part = 1; part <= count && count <= kMaxGgufParts; ++part)
    names.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", file_name.substr(0, stem), part, count));
  return std::ranges::count(names, file_name) ? names : std::vector<std::string>{};
}

GgufFile read_gguf(std::span<const Path> parts, const std::string& name) {
  for (const Path& part : parts)
    if (std::error_code ignored; !exists(part, ignored))
      fail("{} is split into {} files, and {} is missing. Put it beside the others.", name, parts.size(),
           part.filename().string());
  GgufFile file(parts[0], parts.size() == 1 ? name : parts[0].string());
  if (file.number("split.count", 1) > kMaxGgufParts)
    fail("{} is split into more than {} parts. Merge them with llama-gguf-split --merge.", file.name(), kMaxGgufParts);
  if (file.parts() != parts.size() || file.number("split.no", 0) != 0)
    fail("{} is one of {} parts. Keep them in one folder, named as NAME-00001-of-{:05}.gguf and so on.", file.name(),
         file.parts(), file.parts());
  for (const Path& part : parts.subspan(1)) file.append({part, part});
  return file;
}

}  // namespace planish
