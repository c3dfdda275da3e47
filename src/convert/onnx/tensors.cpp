#include "convert/onnx/tensors.h"

#include <charconv>
#include <cstring>

#include "base/error.h"

namespace planish::onnx {
namespace {

Bytes bytes_of(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

Tensor unpacked(Bytes packed, DType dtype, const std::vector<int64_t>& shape) {
  Tensor tensor(dtype, shape);
  const int bits = stored_bits(dtype);
  const int sign = dtype == DType::i4 || dtype == DType::i2 ? 1 << (bits - 1) : 0;
  for (int64_t bit = 0; uint8_t& element : tensor.values<uint8_t>()) {
    const int code = static_cast<uint8_t>(packed[bit / 8]) >> bit % 8 & ((1 << bits) - 1);
    element = (code ^ sign) - sign;
    bit += bits;
  }
  return tensor;
}

bool lies_in(const Path& file, const Path& folder) { return std::ranges::mismatch(folder, file).in1 == folder.end(); }

}  // namespace

TensorReader::TensorReader(const Path& model, Provider provide) : model_(model), provide_(std::move(provide)) {
  mappings_[model] = std::make_shared<MappedFile>(model);
}

Bytes TensorReader::model_bytes() const { return bytes_of(*mappings_.at(model_)); }

std::vector<Path> TensorReader::files() const {
  std::vector<Path> paths;
  paths.reserve(mappings_.size());
  for (const auto& [path, mapping] : mappings_) paths.push_back(path);
  return paths;
}

void TensorReader::count_expansion(uint64_t bytes) {
  constexpr uint64_t kMaxGrowth = 64;
  uint64_t limit = 1'000'000'000;
  for (const auto& [path, mapping] : mappings_) limit += kMaxGrowth * mapping->bytes().size();
  expanded_bytes_ += bytes;
  if (expanded_bytes_ > limit)
    fail("its weights expand to over {} times the size of its files. Export it with float weights.", kMaxGrowth);
}

std::pair<Bytes, TensorReader::Mapping> TensorReader::external_bytes(const TensorProto& tensor, uint64_t expected) {
  const auto number = [&](std::string_view key, uint64_t value) {
    if (!tensor.external.contains(key)) return value;
    const std::string_view text = tensor.external.at(key);
    if (const auto end = std::from_chars(text.begin(), text.end(), value);
        end.ec != std::errc() || end.ptr != text.end())
      fail("the {} of the tensor '{}' is no number", key, tensor.name);
    return value;
  };
  const Path location = tensor.external.contains("location") ? tensor.external.at("location") : "";
  const Path folder = std::filesystem::absolute(model_).parent_path();
  const Path path = folder / location.lexically_normal();
  const bool is_contained = is_contained_name(location.lexically_normal().string());
  if (is_contained && provide_ && !mappings_.contains(path)) provide_(location.lexically_normal());
  // A store of models links each file into one folder of blobs. Any other link could lead to a private file.
  std::error_code absent;
  const Path target = std::filesystem::weakly_canonical(path, absent);
  if (!is_contained || !(lies_in(target, canonical(folder)) || target.parent_path() == canonical(model_).parent_path()))
    fail("the tensor '{}' is stored at '{}', outside the model's folder. Save the model with its data beside it.",
         tensor.name, location.string());
  if (!mappings_.contains(path)) {
    const Mapping mapping = std::make_shared<MappedFile>(path);
    mappings_[path] = mapping;
  }
  const Bytes all = bytes_of(*mappings_[path]);
  const uint64_t offset = number("offset", 0);
  const uint64_t length = number("length", expected);
  if (offset > all.size() || length > all.size() - offset)
    fail("{} ends before the tensor '{}' does. Fetch or export it again.", path.string(), tensor.name);
  return {all.substr(offset, length), mappings_[path]};
}

Tensor TensorReader::read(const TensorProto& tensor) {
  const DType dtype = dtype_of(tensor.element_type);
  const uint64_t expected = ceil_div(element_count(tensor.shape) * stored_bits(dtype), 8);
  // Each varint holds the bits of one element, or of one byte of packed ones.
  std::string listed = tensor.fixed_width;
  for (const int64_t value : tensor.varints) listed.append(reinterpret_cast<const char*>(&value), size_of(dtype));
  const auto [bytes, mapping] = tensor.is_external ? external_bytes(tensor, expected)
                                : listed.empty()   ? std::pair{tensor.raw, mappings_.at(model_)}
                                                   : std::pair{Bytes(listed), Mapping()};
  if (bytes.size() != expected)
    fail("the tensor '{}', {}{}, has {} bytes instead of {}. Fetch or export the model again.", tensor.name,
         name_of(dtype), shape_text(tensor.shape), bytes.size(), expected);

  if (stored_bits(dtype) < 8 || expected == 0)
    return expected ? unpacked(bytes, dtype, tensor.shape) : Tensor(dtype, tensor.shape);
  if (mapping && reinterpret_cast<uintptr_t>(bytes.data()) % size_of(dtype) == 0)
    return {dtype, tensor.shape, const_cast<char*>(bytes.data()), mapping};
  Tensor copy(dtype, tensor.shape);
  std::memcpy(copy.data(), bytes.data(), bytes.size());
  release_mapped(bytes.data(), bytes.size());
  return copy;
}

}  // namespace planish::onnx
