#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace planish {

/// Builds a GGUF file whose tensors are zeros, in F32 or Q8_0.
class GgufWriter {
 public:
  void add(const std::string& key, uint32_t value) { add_key(key, raw<uint32_t>(4) + raw(value)); }
  void add(const std::string& key, float value) { add_key(key, raw<uint32_t>(6) + raw(value)); }
  void add(const std::string& key, const std::string& value) { add_key(key, raw<uint32_t>(8) + text(value)); }
  void add_list(const std::string& key, const std::vector<std::string>& values) {
    std::string list = raw<uint32_t>(9) + raw<uint32_t>(8) + raw<uint64_t>(values.size());
    for (const std::string& value : values) list += text(value);
    add_key(key, list);
  }

  /// `shape` starts with the columns. Without `bytes`, it gets all that it needs.
  void add_tensor(const std::string& name, const std::vector<uint64_t>& shape, bool rounded = false,
                  uint64_t bytes = 0) {
    uint64_t elements = 1;
    tensors_ += text(name) + raw<uint32_t>(shape.size());
    for (const uint64_t length : shape) {
      tensors_ += raw(length);
      elements *= length;
    }
    tensors_ += raw<uint32_t>(rounded ? 8 : 0) + raw(data_bytes_);
    data_bytes_ += padded(bytes > 0 ? bytes : rounded ? elements / 32 * 34 : elements * 4);
    ++tensor_count_;
  }

  std::string header() const {
    return "GGUF" + raw<uint32_t>(3) + raw(tensor_count_) + raw(key_count_) + keys_ + tensors_;
  }
  std::string contents() const {
    std::string all = header();
    all.resize(padded(all.size()) + data_bytes_);
    return all;
  }

 private:
  template <class T>
  static std::string raw(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }
  static std::string text(const std::string& value) { return raw<uint64_t>(value.size()) + value; }
  static uint64_t padded(uint64_t bytes) { return (bytes + 31) / 32 * 32; }
  void add_key(const std::string& key, const std::string& value) {
    keys_ += text(key) + value;
    ++key_count_;
  }

  std::string keys_;
  std::string tensors_;
  uint64_t key_count_ = 0;
  uint64_t tensor_count_ = 0;
  uint64_t data_bytes_ = 0;
};

}  // namespace planish
