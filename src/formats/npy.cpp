#include "formats/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "base/tensor.h"
#include "formats/strided.h"
#include "formats/zip_reader.h"
#include "formats/zip_writer.h"

namespace planish {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kNpyAlignment = 64;
constexpr size_t kMaxNpyHeaderBytes = 0xffff;
constexpr size_t kMaxNpyRank = 64;

constexpr std::array<std::pair<std::string_view, DType>, 12> kNumpyTypes{{{"f2", DType::f16},
                                                                          {"f4", DType::f32},
                                                                          {"f8", DType::f64},
                                                                          {"i1", DType::i8},
                                                                          {"i2", DType::i16},
                                                                          {"i4", DType::i32},
                                                                          {"i8", DType::i64},
                                                                          {"u1", DType::u8},
                                                                          {"u2", DType::u16},
                                                                          {"u4", DType::u32},
                                                                          {"u8", DType::u64},
                                                                          {"b1", DType::boolean}}};

DType nearest_numpy_type(DType dtype) {
  if (dtype != DType::bf16 && !is_narrow(dtype)) return dtype;
  return is_float(dtype) ? DType::f32 : DType::i8;
}

struct NpyLayout {
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  bool big_endian = false;
  bool fortran_order = false;
};

[[noreturn]] void fail_npy(const Path& path, std::string_view cause) {
  fail("cannot read {}: {}. Save an array of numbers with numpy.save.", path.string(), cause);
}

// The header is a Python literal, which differs from JSON only in its spelling.
std::string python_literal_as_json(std::string_view literal) {
  std::string json;
  bool quoted = false;
  for (const char c : literal) {
    if (c == '\'' || c == '"') {
      quoted = !quoted;
      json += '"';
    } else if (quoted) {
      json += c;
    } else if (c == ')' || c == ']' || c == '}') {
      if (json.ends_with(',')) json.pop_back();
      json += c == ')' ? ']' : c;
    } else if (c != ' ' && c != 'L') {  // Python 2 wrote 3L
      json += c == '(' ? '[' : c == 'T' ? 't' : c == 'F' ? 'f' : c;
    }
  }
  return json;
}

NpyLayout parse_npy_header(std::string_view text, const Path& path) {
  Json header = Json::parse(python_literal_as_json(text), nullptr, false);
  const auto is_dim = [](const Json& dim) { return dim.is_number_unsigned(); };
  if (!header.is_object() || !header.contains("descr") || !header["fortran_order"].is_boolean() ||
      !header["shape"].is_array() || header["shape"].size() > kMaxNpyRank ||
      !std::ranges::all_of(header["shape"], is_dim))
    fail_npy(path, "its header is corrupt");
  if (!header["descr"].is_string()) fail_npy(path, "it holds records, which are not supported");
  const std::string descr = header["descr"];
  const std::string code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  const auto known = std::ranges::find_if(kNumpyTypes, [&](const auto& row) { return row.first == code; });
  if (known == kNumpyTypes.end()) fail_npy(path, fmt::format("its dtype, '{}', is not supported", descr));
  return {known->second, header["shape"], descr.starts_with('>'), header["fortran_order"]};
}

void copy_from_fortran_order(std::string_view from, const Tensor& to) {
  const std::vector<int64_t>& shape = to.shape();
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  gather_strided(reinterpret_cast<const std::byte*>(from.data()), strides, to);
}

std::string npy_header(const Tensor& tensor) {
  const auto known = std::ranges::find_if(kNumpyTypes, [&](const auto& row) { return row.second == tensor.dtype(); });
  PLANISH_CHECK(known != kNumpyTypes.end());
  constexpr size_t kPrefixBytes = kNpyMagic.size() + 4;
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(tensor.dtype()) == 1 ? '|' : '<', known->first,
                                 fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  text.resize(round_up(kPrefixBytes + text.size() + 1, kNpyAlignment) - kPrefixBytes, ' ');
  text.back() = '\n';
  PLANISH_CHECK(text.size() <= kMaxNpyHeaderBytes);
  const std::string version_and_length{1, 0, static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + text;
}

Tensor parse_npy(std::string_view rest, const Path& path) {
  if (rest.starts_with("PK")) fail_npy(path, "it is a zip or .npz archive, not one array");
  if (!rest.starts_with(kNpyMagic)) fail_npy(path, "it is not a .npy file");
  const auto take = [&](uint64_t bytes) {
    if (bytes > rest.size()) fail_npy(path, fmt::format("it is cut short by {} bytes", bytes - rest.size()));
    return std::exchange(rest, rest.substr(bytes)).substr(0, bytes);
  };
  const int version = static_cast<unsigned char>(take(kNpyMagic.size() + 2)[kNpyMagic.size()]);
  if (version < 1 || version > 3) fail_npy(path, fmt::format("its format version, {}, is not supported", version));
  const std::string_view length_field = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  if (length > kMaxNpyHeaderBytes) fail_npy(path, "its header is corrupt");
  const NpyLayout layout = parse_npy_header(take(length), path);

  const size_t width = size_of(layout.dtype);
  int64_t count = 0;
  try {
    count = element_count(layout.shape);
  } catch (const Error& error) {
    fail_npy(path, error.what());
  }
  const std::string_view data = take(count * width);
  if (!rest.empty()) fail_npy(path, fmt::format("{} bytes follow the array, perhaps a second one", rest.size()));

  Tensor tensor(layout.dtype, layout.shape);
  char* const out = static_cast<char*>(tensor.data());
  if (layout.fortran_order)
    copy_from_fortran_order(data, tensor);
  else
    std::ranges::copy(data, out);
  if (layout.big_endian)
    for (size_t at = 0; at < data.size(); at += width) std::reverse(out + at, out + at + width);
  return tensor;
}

}  // namespace

Tensor read_npy(const Path& path) {
  const MappedFile file(path);
  return parse_npy({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()}, path);
}

std::map<std::string, Tensor> read_npz(const Path& path) {
  std::map<std::string, Tensor> tensors;
  for_each_zip_entry(path, [&](const std::string& name, std::string_view bytes) {
    if (name.ends_with(".npy")) tensors[name.substr(0, name.size() - 4)] = parse_npy(bytes, path.string() + ":" + name);
  });
  return tensors;
}

void write_npz(const Path& path, const std::map<std::string, Tensor>& tensors) {
  std::vector<ZipEntry> entries;
  for (const auto& [name, tensor] : tensors) {
    const Tensor stored = converted(tensor, nearest_numpy_type(tensor.dtype()));
    entries.push_back({name + ".npy", npy_header(stored), stored});
  }
  write_zip(path, entries);
}

}  // namespace planish
