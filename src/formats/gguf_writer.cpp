#include "formats/gguf_writer.h"

#include <algorithm>

#include "base/error.h"
#include "base/tensor.h"

namespace planish {
namespace {

constexpr uint32_t kWrittenGgufVersion = 3;
constexpr uint32_t kGgufFlag = 7;

uint32_t gguf_number_type(DType dtype) { return std::ranges::find(kGgufNumbers, dtype) - kGgufNumbers.begin(); }

template <class Number>
void put_gguf_number(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void put_gguf_text(std::string& bytes, std::string_view text) {
  put_gguf_number<uint64_t>(bytes, text.size());
  bytes += text;
}

}  // namespace

void GgufMetadata::start(std::string_view key, uint32_t type) {
  ++count_;
  put_gguf_text(bytes_, key);
  put_gguf_number(bytes_, type);
}

void GgufMetadata::start_array(std::string_view key, uint32_t type, uint64_t count) {
  start(key, kGgufArray);
  put_gguf_number(bytes_, type);
  put_gguf_number(bytes_, count);
}

void GgufMetadata::add_text(std::string_view key, std::string_view text) {
  start(key, kGgufText);
  put_gguf_text(bytes_, text);
}

void GgufMetadata::add_texts(std::string_view key, std::span<const std::string> texts) {
  start_array(key, kGgufText, texts.size());
  for (const std::string& text : texts) put_gguf_text(bytes_, text);
}

void GgufMetadata::add_count(std::string_view key, int64_t count) {
  PLANISH_CHECK(count >= 0 && count <= UINT32_MAX);
  start(key, gguf_number_type(DType::u32));
  put_gguf_number(bytes_, static_cast<uint32_t>(count));
}

void GgufMetadata::add_float(std::string_view key, double number) {
  start(key, gguf_number_type(DType::f32));
  put_gguf_number(bytes_, static_cast<float>(number));
}

void GgufMetadata::add_flag(std::string_view key, bool flag) {
  start(key, kGgufFlag);
  put_gguf_number<uint8_t>(bytes_, flag);
}

void GgufMetadata::add_integers(std::string_view key, std::span<const int32_t> numbers) {
  start_array(key, gguf_number_type(DType::i32), numbers.size());
  for (const int32_t number : numbers) put_gguf_number(bytes_, number);
}

void GgufMetadata::add_floats(std::string_view key, std::span<const float> numbers) {
  start_array(key, gguf_number_type(DType::f32), numbers.size());
  for (const float number : numbers) put_gguf_number(bytes_, number);
}

void GgufMetadata::append(const GgufMetadata& more) {
  count_ += more.count_;
  bytes_ += more.bytes_;
}

std::string gguf_header(const GgufMetadata& metadata, std::span<const GgufEntry> in_file_order) {
  std::string header(kGgufMagic);
  put_gguf_number(header, kWrittenGgufVersion);
  put_gguf_number<uint64_t>(header, in_file_order.size());
  put_gguf_number(header, metadata.size());
  header += metadata.bytes();
  int64_t offset = 0;
  for (const GgufEntry& entry : in_file_order) {
    put_gguf_text(header, entry.name);
    put_gguf_number(header, static_cast<uint32_t>(entry.shape.size()));
    for (size_t axis = entry.shape.size(); axis-- > 0;) put_gguf_number(header, entry.shape[axis]);
    put_gguf_number(header, entry.type);
    put_gguf_number(header, offset);
    offset += round_up(static_cast<int64_t>(entry.bytes), kGgufAlignment);
  }
  header.resize(round_up(std::ssize(header), kGgufAlignment));
  return header;
}

}  // namespace planish
