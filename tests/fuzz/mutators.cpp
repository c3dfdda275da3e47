#include "fuzz/mutators.h"

#include <xxhash.h>
#include <zstd.h>

#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/json.h"
#include "formats/byte_reader.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace planish::fuzz {
namespace {

auto& any_of(auto&& choices, Random& random) { return choices[random() % std::size(choices)]; }

int64_t changed_number(uint64_t number, Random& random) {
  const uint64_t power =
      uint64_t{1} << std::array<uint64_t, 6>{random() % 64, random() % 16, 31, 32, 62, 63}[random() % 6];
  const std::array<uint64_t, 12> choices{0,          1,          ~0ULL,      random() % 16, -(random() % 8), number + 1,
                                         number - 1, number * 2, number / 2, power,         power - 1,       -power};
  return static_cast<int64_t>(any_of(choices, random));
}

// Each is listed with what holds it. False if they lie too deep to be printed again.
bool list_values(OrderedJson& holder, std::vector<std::pair<OrderedJson*, OrderedJson*>>& all, int depth = 0) {
  if (!holder.is_structured()) return true;
  return depth < 2 * kMaxJsonDepth && std::ranges::all_of(
                                          holder,
                                          [&](OrderedJson& value) {
                                            all.emplace_back(&holder, &value);
                                            return list_values(value, all, depth + 1);
                                          });
}

void change_holder(OrderedJson& holder, Random& random, const OrderedJson& other) {
  const auto place = std::next(holder.begin(), static_cast<int64_t>(random() % holder.size()));
  if (random() % 2)
    holder.erase(place);
  else if (holder.is_array())
    holder.insert(place, random() % 2 ? other : OrderedJson(*place));
  else if (other.is_object() && !other.empty())
    holder.update(other);
  else
    holder[mutated_bytes(place.key(), random)] = other;
}

void change_value(OrderedJson& value, Random& random) {
  if (value.is_string())
    value = mutated_json(value.get<std::string>(), random);
  else if (value.is_boolean())
    value = !value;
  else if (value.is_number_integer())
    value = changed_number(value.get<int64_t>(), random);
  else if (value.is_number())
    value = any_of(std::array{0.0, -1.0, 1e-45, 1e38, 1e300, -1e300, 0.5}, random);
  else
    value = OrderedJson::array({value});
}

struct Field {
  uint32_t tag;
  protozero::pbf_wire_type type;
  uint64_t number = 0;
  std::string bytes;
};

std::vector<Field> fields_of(std::string_view message) try {
  using Wire = protozero::pbf_wire_type;
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
    Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
    if (field.type == Wire::length_delimited)
      field.bytes = reader.get_string();
    else
      field.number = field.type == Wire::varint    ? reader.get_uint64()
                     : field.type == Wire::fixed32 ? reader.get_fixed32()
                                                   : reader.get_fixed64();
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string message_of(const std::vector<Field>& fields) {
  using Wire = protozero::pbf_wire_type;
  std::string message;
  for (protozero::pbf_writer writer(message); const Field& field : fields) switch (field.type) {
      case Wire::varint:
        writer.add_uint64(field.tag, field.number);
        break;
      case Wire::fixed32:
        writer.add_fixed32(field.tag, field.number);
        break;
      case Wire::fixed64:
        writer.add_fixed64(field.tag, field.number);
        break;
      default:
        writer.add_string(field.tag, field.bytes);
    }
  return message;
}

std::string with_length(const std::string& header) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header;
}

std::string mutated_frame(const std::string& frame, Random& random) {
  std::string text(std::min<uint64_t>(ZSTD_getFrameContentSize(frame.data(), frame.size()), 1 << 20), '\0');
  ZSTD_decompress(text.data(), text.size(), frame.data(), frame.size());
  text = mutated_json(text, random);
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

}  // namespace

std::string mutated_bytes(std::string_view file, Random&) {
  std::string bytes(file);
  bytes.resize(2 * file.size() + 16);
  bytes.resize(LLVMFuzzerMutate(bytes.data(), file.size(), bytes.size()));
  return bytes;
}

std::string overwritten_bytes(std::string_view file, Random& random) {
  if (file.size() >= 8 && random() % 2) return mutated_header(file, random);
  std::string bytes(file);
  if (!bytes.empty()) LLVMFuzzerMutate(bytes.data(), bytes.size(), bytes.size());
  return bytes;
}

std::string mutated_header(std::string_view file, Random& random) {
  const size_t width = size_t{1} << random() % 4;
  if (file.size() < width) return mutated_bytes(file, random);
  std::string bytes(file);
  const size_t offset = random() % std::min<size_t>(file.size() - width + 1, 128 << random() % 8);
  char* place = &bytes[file.size() % width ? offset : offset - (random() % 2) * (offset % width)];
  int64_t number = 0;
  std::memcpy(&number, place, width);
  number = changed_number(number, random);
  std::memcpy(place, &number, width);
  return bytes;
}

std::string mutated_json(std::string_view file, Random& random) {
  OrderedJson root = OrderedJson::parse(file, nullptr, false);
  std::vector<std::pair<OrderedJson*, OrderedJson*>> all;
  if (!list_values(root, all) || all.empty()) return mutated_bytes(file, random);
  // Choosing the smaller of two holders keeps a long vocabulary from taking all the turns.
  const auto [holder, value] = std::min(any_of(all, random), any_of(all, random),
                                        [](auto a, auto b) { return a.first->size() < b.first->size(); });
  OrderedJson other = *any_of(all, random).second;
  switch (random() % 8) {
    case 0:
      change_holder(*holder, random, other);
      break;
    case 1:
      *value = OrderedJson::parse(any_of(std::array{"null", "[]", "{}", "\"\"", "0", "true", "1.5"}, random));
      break;
    case 2:
    case 3:
      for (int tries = 0; tries < 20 && other.type() != value->type(); ++tries) other = *any_of(all, random).second;
      *value = other;
      break;
    default:
      change_value(*value, random);
  }
  return json_text(root);
}

std::string mutated_protobuf(std::string_view file, Random& random) {
  std::vector<Field> fields = fields_of(file);
  if (fields.empty()) return random() % 2 ? overwritten_bytes(file, random) : mutated_bytes(file, random);
  // Of two, the longer holds more.
  Field& field = *std::max(&any_of(fields, random), &any_of(fields, random),
                           [](auto a, auto b) { return a->bytes.size() < b->bytes.size(); });
  const Field other = any_of(fields, random);
  switch (random() % 24) {
    case 0:
      field = fields.back(), fields.pop_back();
      break;
    case 1:
      fields.push_back(other);
      break;
    case 2:
      field.bytes = other.bytes;
      break;
    case 3:
      field.tag = 1 + random() % 20;
      break;
    default:
      field.number = changed_number(field.number, random);
      field.bytes = mutated_protobuf(field.bytes, random);
  }
  return message_of(fields);
}

std::string mutated_safetensors(std::string_view file, Random& random) try {
  ByteReader reader(file, "");
  std::string header(reader.counted<uint64_t>());
  if (Json json = Json::parse(header, nullptr, false); json.contains("__metadata__") && random() % 4) {
    json["__metadata__"] = Json::parse(mutated_json(json_text(json["__metadata__"]), random), nullptr, false);
    header = json_text(json);
  } else {
    header = mutated_json(header, random);
  }
  return with_length(header).append(reader.rest());
} catch (const Error&) {
  return mutated_bytes(file, random);
}

std::string mutated_planish(std::string_view file, Random& random) try {
  if (random() % 8 == 0) return mutated_safetensors(file, random);
  ByteReader reader(file, "");
  Json header = parse_json(reader.counted<uint64_t>(), "");
  std::map<std::string, std::string> tensors;
  for (const auto& [name, entry] : header.items())
    if (name != "__metadata__") {
      const auto [start, end] = entry.at("data_offsets").get<std::pair<size_t, size_t>>();
      tensors[name] = reader.rest().substr(start, end - start);
    }
  if (!tensors.erase("planish/checksums") || tensors.empty()) return mutated_bytes(file, random);

  const std::string name = random() % 4
                               ? "planish/manifest.json"
                               : std::next(tensors.begin(), static_cast<int64_t>(random() % tensors.size()))->first;
  std::string& bytes = tensors[name];
  bytes = name.starts_with("planish/") ? mutated_frame(bytes, random) : overwritten_bytes(bytes, random);
  if (name.starts_with("planish/")) header[name]["shape"] = {bytes.size()};

  std::string data, checksums;
  const auto append = [&](const std::string& tensor, const std::string& contents) {
    header[tensor]["data_offsets"] = {data.size(), data.size() + contents.size()};
    data += contents;
  };
  for (const auto& [tensor, contents] : tensors) {
    const uint64_t sum = XXH3_64bits(contents.data(), contents.size());
    checksums.append(reinterpret_cast<const char*>(&sum), sizeof sum);
    append(tensor, contents);
  }
  append("planish/checksums", checksums);
  return with_length(json_text(header)) + data;
} catch (const std::exception&) {
  return mutated_bytes(file, random);
}

}  // namespace planish::fuzz
