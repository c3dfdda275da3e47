#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/json.h"
#include "base/tensor.h"
#include "base/units.h"

namespace planish {
namespace {

constexpr size_t kLengthFieldBytes = sizeof(uint64_t);
constexpr size_t kHeaderAlignment = 64;
constexpr size_t kMaxStoredRank = 64;
constexpr std::string_view kMetadataKey = "__metadata__";

constexpr std::array<std::pair<std::string_view, DType>, 15> kStoredDTypes{{{"F32", DType::f32},
                                                                            {"F16", DType::f16},
                                                                            {"BF16", DType::bf16},
                                                                            {"F64", DType::f64},
                                                                            {"I8", DType::i8},
                                                                            {"I16", DType::i16},
                                                                            {"I32", DType::i32},
                                                                            {"I64", DType::i64},
                                                                            {"U8", DType::u8},
                                                                            {"U16", DType::u16},
                                                                            {"U32", DType::u32},
                                                                            {"U64", DType::u64},
                                                                            {"BOOL", DType::boolean},
                                                                            {"F8_E4M3", DType::f8e4m3fn},
                                                                            {"F8_E8M0", DType::f8e8m0}}};

struct StoredTensor {
  TensorEntry entry;
  uint64_t begin = 0;
  uint64_t end = 0;
};

[[noreturn]] void fail_corrupt(std::string_view file, std::string_view cause) {
  fail("{} is corrupt: {}. Delete the file and fetch or write it again.", file, cause);
}

[[noreturn]] void fail_cut_short(std::string_view file, uint64_t actual, uint64_t declared) {
  const auto size = [&](uint64_t bytes) {
    return bytes_text(actual) == bytes_text(declared) ? fmt::format("{} bytes", bytes) : bytes_text(bytes);
  };
  fail("{} has {} but its header describes {}. It was probably cut short; delete the file and fetch it again.", file,
       size(actual), size(declared));
}

// Parsing keeps only the last of two equal keys, so they are looked for in a pass of their own.
struct RepeatedKeyFinder final : Json::json_sax_t {
  std::vector<std::set<std::string>> open_objects;
  std::string repeated;

  bool start_object(size_t) override { return open_objects.emplace_back().empty(); }
  bool key(std::string& name) override {
    repeated = name;
    return open_objects.back().insert(name).second;
  }
  bool end_object() override {
    open_objects.pop_back();
    return true;
  }
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }
  bool start_array(size_t) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(size_t, const std::string&, const Json::exception&) override { return false; }
};

std::string_view header_text(std::string_view contents, std::string_view file) {
  if (contents.starts_with("version https://git-lfs"))
    fail("{} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder, or give the model's id.", file);
  if (contents.starts_with("GGUF"))
    fail("{} is a GGUF file, not safetensors. Rename it to end in .gguf, and give its path.", file);
  if (contents.size() <= kLengthFieldBytes)
    fail("{} has only {}. It was probably cut short; delete the file and fetch it again.", file,
         bytes_text(contents.size()));
  uint64_t length = 0;
  std::memcpy(&length, contents.data(), sizeof length);
  const std::string_view rest = contents.substr(kLengthFieldBytes);
  const size_t first = rest.substr(0, length).find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos || rest[first] != '{')
    fail("{} is not a safetensors file: it does not start with a header. Check the path, or fetch it again.", file);
  if (length > kMaxSafetensorsHeaderBytes)
    fail_corrupt(file, fmt::format("its header claims {}, and the limit is {}", bytes_text(length),
                                   bytes_text(kMaxSafetensorsHeaderBytes)));
  if (length > rest.size()) fail_cut_short(file, contents.size(), kLengthFieldBytes + length);
  return rest.substr(0, length);
}

bool has_counts(const Json& description, const char* key) {
  const auto is_count = [](const Json& item) { return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX; };
  const auto list = description.find(key);
  return list != description.end() && list->is_array() && std::ranges::all_of(*list, is_count);
}

StoredTensor parse_stored_tensor(const std::string& name, const Json& description, std::string_view file) {
  if (!has_counts(description, "shape") || !has_counts(description, "data_offsets") ||
      description["data_offsets"].size() != 2 || !description.contains("dtype") || !description["dtype"].is_string())
    fail_corrupt(file, fmt::format("tensor '{}' lacks a valid dtype, shape or data_offsets", name));
  if (description["shape"].size() > kMaxStoredRank)
    fail_corrupt(file, fmt::format("tensor '{}' has more than {} axes", name, kMaxStoredRank));
  const std::string dtype = description["dtype"];
  const auto known = std::ranges::find_if(kStoredDTypes, [&](const auto& row) { return row.first == dtype; });
  if (known == kStoredDTypes.end())
    fail("{}: tensor '{}' has the dtype {}, which is not supported. Use the model's F32, F16 or BF16 checkpoint.", file,
         name, dtype);
  const Json& offsets = description["data_offsets"];
  StoredTensor stored{{name, known->second, description["shape"]}, offsets[0], offsets[1]};
  uint64_t bytes = 0;
  try {
    bytes = element_count(stored.entry.shape) * size_of(stored.entry.dtype);
  } catch (const Error& error) {
    fail_corrupt(file, fmt::format("in tensor '{}', {}", name, error.what()));
  }
  if (stored.end < stored.begin || stored.end - stored.begin != bytes)
    fail_corrupt(file, fmt::format("tensor '{}', {} {}, needs {} bytes but is given those from {} to {}", name, dtype,
                                   shape_text(stored.entry.shape), bytes, stored.begin, stored.end));
  return stored;
}

std::map<std::string, std::string> parse_metadata(const Json& metadata, std::string_view file) {
  if (metadata.is_null()) return {};
  if (!metadata.is_object() || !std::ranges::all_of(metadata, &Json::is_string))
    fail_corrupt(file, "its __metadata__ is not a map of strings");
  return metadata;
}

// Returns the length of the data, which the tensors must cover exactly once.
uint64_t check_layout(std::vector<StoredTensor>& stored, std::string_view file) {
  std::ranges::sort(stored, {}, [](const StoredTensor& tensor) { return std::tie(tensor.begin, tensor.end); });
  uint64_t end = 0;
  for (size_t i = 0; i < stored.size(); ++i) {
    const std::string& name = stored[i].entry.name;
    if (stored[i].begin < end)
      fail_corrupt(file, fmt::format("tensors '{}' and '{}' overlap", stored[i - 1].entry.name, name));
    if (stored[i].begin > end)
      fail_corrupt(file, fmt::format("{} bytes before tensor '{}' belong to no tensor", stored[i].begin - end, name));
    end = stored[i].end;
  }
  return end;
}

Tensor mapped_tensor(const TensorEntry& entry, const std::byte* data, const std::shared_ptr<MappedFile>& mapping) {
  if (reinterpret_cast<uintptr_t>(data) % size_of(entry.dtype) == 0)
    return {entry.dtype, entry.shape, const_cast<std::byte*>(data), mapping};
  check_interrupt();
  Tensor copy(entry.dtype, entry.shape);
  std::memcpy(copy.data(), data, copy.bytes());
  release_mapped(data, copy.bytes());
  return copy;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const Path& path, std::string display_name) {
  const std::string file = display_name.empty() ? path.string() : std::move(display_name);
  const auto mapping = std::make_shared<MappedFile>(path);
  bytes_ = mapping->bytes().size();
  const std::string_view text = header_text({reinterpret_cast<const char*>(mapping->bytes().data()), bytes_}, file);
  const Json header = parse_json(text, "the header of " + file);
  if (RepeatedKeyFinder finder; !Json::sax_parse(text, &finder))
    fail_corrupt(file, fmt::format("its header names '{}' twice", finder.repeated));

  std::vector<StoredTensor> stored;
  for (const auto& [name, description] : header.items()) {
    if (name == kMetadataKey)
      metadata_ = parse_metadata(description, file);
    else
      stored.push_back(parse_stored_tensor(name, description, file));
  }
  const uint64_t data_start = kLengthFieldBytes + text.size();
  const uint64_t declared = data_start + check_layout(stored, file);
  if (bytes_ < declared) fail_cut_short(file, bytes_, declared);
  if (bytes_ > declared) fail_corrupt(file, fmt::format("{} bytes follow the last tensor", bytes_ - declared));

  release_mapped(mapping->bytes().data(), data_start);
  for (const StoredTensor& tensor : stored)
    tensors_[tensor.entry.name] =
        mapped_tensor(tensor.entry, mapping->bytes().data() + data_start + tensor.begin, mapping);
}

std::string safetensors_header(std::span<const TensorEntry> in_file_order,
                               const std::map<std::string, std::string>& metadata, size_t padded_to) {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  uint64_t offset = 0;
  for (const TensorEntry& entry : in_file_order) {
    if (entry.name == kMetadataKey || header.contains(entry.name))
      fail("cannot store a tensor as '{}': the name is taken. Rename it.", entry.name);
    const uint64_t end = offset + element_count(entry.shape) * size_of(entry.dtype);
    const auto known = std::ranges::find_if(kStoredDTypes, [&](const auto& row) { return row.second == entry.dtype; });
    PLANISH_CHECK(known != kStoredDTypes.end());
    header[entry.name] = {{"dtype", known->first}, {"shape", entry.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = std::string(kLengthFieldBytes, '\0') + json_text(header);
  text.resize(round_up(std::max(text.size(), padded_to), kHeaderAlignment), ' ');
  const uint64_t length = text.size() - kLengthFieldBytes;
  if (length > kMaxSafetensorsHeaderBytes)
    fail("the file's header would take {}, and safetensors allows {}. Store less metadata.", bytes_text(length),
         bytes_text(kMaxSafetensorsHeaderBytes));
  std::memcpy(text.data(), &length, sizeof length);
  return text;
}

}  // namespace planish
