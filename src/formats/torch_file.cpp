#include "formats/torch_file.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/strings.h"
#include "base/tensor.h"
#include "base/units.h"
#include "formats/pickle.h"
#include "formats/strided.h"
#include "formats/zip_reader.h"

namespace planish {
namespace {

constexpr size_t kMaxTorchRank = 64;
constexpr size_t kMaxTorchNameBytes = 1024;
constexpr int kMaxTorchNesting = 8;
constexpr std::string_view kLegacyMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::array kStateDictKeys{"state_dict", "model_state_dict", "model", "module", "model_state", "net"};

bool is_tensor_call(std::string_view global) {
  return global == "torch._utils._rebuild_tensor" || global == "torch._utils._rebuild_tensor_v2" ||
         global == "torch._utils._rebuild_tensor_v3";
}

bool is_parameter_call(std::string_view global) {
  return global == "torch._utils._rebuild_parameter" || global == "torch._utils._rebuild_parameter_with_state";
}

// Besides tensors, the plain data that training scripts save with them.
bool only_makes_data(std::string_view global) {
  static const std::set<std::string_view> others{"torch.Size",
                                                 "torch.device",
                                                 "collections.Counter",
                                                 "collections.defaultdict",
                                                 "argparse.Namespace",
                                                 "builtins.set",
                                                 "builtins.frozenset",
                                                 "builtins.bytearray",
                                                 "builtins.complex",
                                                 "_codecs.encode",
                                                 "numpy.dtype",
                                                 "numpy.core.multiarray.scalar",
                                                 "numpy._core.multiarray.scalar",
                                                 "numpy.core.multiarray._reconstruct",
                                                 "numpy._core.multiarray._reconstruct"};
  return is_tensor_call(global) || is_parameter_call(global) || others.contains(global);
}

DType torch_dtype(const std::string& global, const std::string& file) {
  static const std::map<std::string_view, DType> dtypes{
      {"FloatStorage", DType::f32},  {"HalfStorage", DType::f16},     {"BFloat16Storage", DType::bf16},
      {"DoubleStorage", DType::f64}, {"CharStorage", DType::i8},      {"ShortStorage", DType::i16},
      {"IntStorage", DType::i32},    {"LongStorage", DType::i64},     {"ByteStorage", DType::u8},
      {"UntypedStorage", DType::u8}, {"BoolStorage", DType::boolean}, {"uint16", DType::u16},
      {"uint32", DType::u32},        {"uint64", DType::u64},          {"float8_e4m3fn", DType::f8e4m3fn},
      {"float8_e5m2", DType::f8e5m2}};
  const auto found = dtypes.find(global.substr(global.rfind('.') + 1));
  if (found == dtypes.end())
    fail("{} holds a tensor of {}, which is not supported. Use the model's float checkpoint.", file, printable(global));
  return found->second;
}

// The call that makes the tensor, or null if the object is something else.
const Pickled* tensor_call_of(const Pickled* object) {
  if (object->kind == Pickled::Kind::call && is_parameter_call(object->text) && !object->items.empty())
    object = object->items[0];
  return object->kind == Pickled::Kind::call && is_tensor_call(object->text) ? object : nullptr;
}

const Pickled& state_dict_in(const Pickled& root, const std::string& file) {
  const Pickled* dict = &root;
  for (int depth = 0; depth < kMaxTorchNesting; ++depth) {
    const auto* const key = std::ranges::find_if(kStateDictKeys, [&](const char* name) {
      return dict->find(name) && dict->find(name)->kind == Pickled::Kind::dict;
    });
    if (key != kStateDictKeys.end()) dict = dict->find(*key);
  }
  if (dict->kind != Pickled::Kind::dict || std::ranges::none_of(dict->items, tensor_call_of))
    fail("{} holds no tensors by name, at its top or under a key such as state_dict. Save the model's state_dict().",
         file);
  return *dict;
}

std::string_view record_name(std::string_view entry) { return entry.substr(entry.find('/') + 1); }

class TorchReader {
 public:
  explicit TorchReader(const Path& path)
      : path_(path), mapping_(std::make_shared<MappedFile>(path)), reader_(as_text(mapping_->bytes()), path) {}

  std::map<std::string, Tensor> read() { return reader_.rest().starts_with("PK") ? read_archive() : read_legacy(); }

 private:
  void require(bool is_sound) const {
    if (!is_sound) reader_.fail_corrupt("it describes a tensor wrongly");
  }

  void require_little_endian(bool is_little) const {
    if (!is_little) fail("{} was saved on a big-endian machine. Load and save it with PyTorch.", reader_.file());
  }

  std::map<std::string, Tensor> read_archive() {
    const ZipArchive archive(path_);
    std::optional<HeldBytes> description;
    for (size_t index = 0; index < archive.size(); ++index) {
      const std::string entry = archive.name(index);
      const std::string_view name = record_name(entry);
      if (name == "data.pkl") description = archive.map(index);
      if (name == "byteorder") require_little_endian(archive.map(index).bytes == "little");
      if (name.starts_with("data/")) storages_[std::string(name.substr(5))] = archive.map(index);
    }
    if (!description) reader_.fail_corrupt("it has no data.pkl");
    ByteReader pickled(description->bytes, reader_.file());
    return tensors_of(Pickle(pickled, only_makes_data).root());
  }

  // Five pickles, then each storage after the count of its elements.
  std::map<std::string, Tensor> read_legacy() {
    const std::string_view start = reader_.rest().substr(0, 32);
    const Pickle magic(reader_, only_makes_data);
    if (start.find(kLegacyMagic) == std::string_view::npos)
      fail("{} was not written by torch.save. Check that it holds the model's weights.", reader_.file());
    const Pickle version(reader_, only_makes_data);
    const Pickle machine(reader_, only_makes_data);
    const Pickled* little = machine.root().find("little_endian");
    require_little_endian(!little || little->integer);
    const Pickle contents(reader_, only_makes_data);
    std::map<std::string, size_t> widths;
    for (const Pickled& object : contents.objects())
      if (object.kind == Pickled::Kind::persistent) widths[storage_key(object)] = size_of(storage_dtype(object));
    const Pickle keys(reader_, only_makes_data);
    for (const Pickled* key : keys.root().items) {
      require(widths.contains(key->text));
      storages_[key->text] = {reader_.take(reader_.number<uint64_t>(), widths[key->text]), mapping_};
    }
    return tensors_of(contents.root());
  }

  // ("storage", type, key, device, size), and in the legacy format a view that has long been None.
  const std::vector<const Pickled*>& storage_id(const Pickled& storage) const {
    require(storage.kind == Pickled::Kind::persistent);
    const std::vector<const Pickled*>& id = storage.items[0]->items;
    require(id.size() >= 5 && id[0]->text == "storage" && id[1]->kind == Pickled::Kind::global &&
            id[2]->text.size() <= kMaxTorchNameBytes && (id.size() == 5 || id[5]->kind == Pickled::Kind::other));
    return id;
  }
  const std::string& storage_key(const Pickled& storage) const { return storage_id(storage)[2]->text; }
  DType storage_dtype(const Pickled& storage) const {
    return torch_dtype(storage_id(storage)[1]->text, reader_.file());
  }

  int64_t count_of(const Pickled& number) const {
    require(number.kind == Pickled::Kind::integer && number.integer >= 0 && number.integer <= kMaxElements);
    return number.integer;
  }

  std::vector<int64_t> counts_of(const Pickled& list) const {
    require(list.kind == Pickled::Kind::sequence && list.items.size() <= kMaxTorchRank);
    std::vector<int64_t> counts;
    counts.reserve(list.items.size());
    for (const Pickled* item : list.items) counts.push_back(count_of(*item));
    return counts;
  }

  std::map<std::string, Tensor> tensors_of(const Pickled& root) {
    const Pickled& dict = state_dict_in(root, reader_.file());
    std::map<std::string, Tensor> tensors;
    for (size_t index = 0; index < dict.items.size(); index += 2) {
      const Pickled* call = tensor_call_of(dict.items[index + 1]);
      if (!call) continue;
      const Pickled& name = *dict.items[index];
      require(name.kind == Pickled::Kind::text && name.text.size() <= kMaxTorchNameBytes);
      tensors[name.text] = rebuild(name.text, *call);
    }
    return tensors;
  }

  // (storage, offset, shape, strides, requires_grad, hooks, [dtype,] [flags])
  Tensor rebuild(const std::string& name, const Pickled& call) {
    const std::vector<const Pickled*>& arguments = call.items;
    const bool names_dtype = call.text.ends_with("v3");
    require(arguments.size() >= (names_dtype ? 7 : 4));
    if (arguments.size() > (names_dtype ? 7 : 6) && !arguments.back()->items.empty())
      fail("{}: {} is a negated or conjugated view. Save a clone of it.", reader_.file(), printable(name));
    const DType dtype = names_dtype ? torch_dtype(arguments[6]->text, reader_.file()) : storage_dtype(*arguments[0]);
    const auto storage = storages_.find(storage_key(*arguments[0]));
    const int64_t offset = count_of(*arguments[1]);
    const std::vector<int64_t> shape = counts_of(*arguments[2]);
    const std::vector<int64_t> strides = counts_of(*arguments[3]);
    require(storage != storages_.end() && shape.size() == strides.size());

    int64_t elements = 1;
    int64_t last = offset;
    bool is_dense = true;
    for (size_t axis = shape.size(); axis-- > 0;) {
      const int64_t length = std::max<int64_t>(shape[axis], 1);
      require(length <= kMaxElements / elements && strides[axis] <= kMaxElements / length);
      is_dense = is_dense && (length == 1 || strides[axis] == elements);
      last += strides[axis] * (length - 1);
      elements *= length;
    }
    if (std::ranges::count(shape, 0)) return {dtype, shape};
    const auto& [bytes, owner] = storage->second;
    if (last >= bytes.size() / size_of(dtype))
      reader_.fail_corrupt(fmt::format("tensor '{}' reaches past its storage", printable(name)));
    auto* const data = reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data())) + offset * size_of(dtype);
    if (is_dense && reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0) return {dtype, shape, data, owner};

    // Tied weights stay one tensor.
    const auto [copy, is_new] = copies_.try_emplace({data, dtype, shape, strides});
    if (!is_new) return copy->second;
    count_copied(elements * size_of(dtype));
    copy->second = Tensor(dtype, shape);
    if (is_dense)
      std::memcpy(copy->second.data(), data, copy->second.bytes());
    else
      gather_strided(data, strides, copy->second);
    release_mapped(data, (last + 1 - offset) * size_of(dtype));
    return copy->second;
  }

  // A stride of 0 lets a few bytes stand for a tensor of any size.
  void count_copied(uint64_t bytes) {
    check_interrupt();
    const uint64_t limit = 8 * mapping_->bytes().size() + 256'000'000;
    copied_bytes_ += bytes;
    if (copied_bytes_ > limit) reader_.fail_corrupt(fmt::format("its views expand to more than {}", bytes_text(limit)));
  }

  Path path_;
  std::shared_ptr<MappedFile> mapping_;
  ByteReader reader_;
  std::map<std::string, HeldBytes> storages_;
  std::map<std::tuple<std::byte*, DType, std::vector<int64_t>, std::vector<int64_t>>, Tensor> copies_;
  uint64_t copied_bytes_ = 0;
};

}  // namespace

std::map<std::string, Tensor> read_torch_file(const Path& path) { return TorchReader(path).read(); }

bool holds_torch_program(const Path& path) {
  if (!as_text(MappedFile(path).bytes()).starts_with("PK")) return false;
  const ZipArchive archive(path);
  std::map<std::string, size_t> records;
  for (size_t index = 0; index < archive.size(); ++index) records.emplace(record_name(archive.name(index)), index);
  if (!records.contains("data.pkl") || records.contains("constants.pkl")) return true;
  // A module's attribute, after the length of its name in the older and the newer protocols.
  using namespace std::string_view_literals;
  const HeldBytes pickled = archive.map(records["data.pkl"]);
  return pickled.bytes.find("\x08\0\0\0_modules"sv) != std::string_view::npos ||
         pickled.bytes.find("\x8c\x08_modules"sv) != std::string_view::npos;
}

}  // namespace planish
