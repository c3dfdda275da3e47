#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"

namespace planish {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr uint32_t kGgufText = 8;
inline constexpr uint32_t kGgufArray = 9;
/// By the number of a value's type. The places of texts and arrays are not used.
inline constexpr std::array kGgufNumbers{DType::u8,  DType::i8,  DType::u16, DType::i16, DType::u32,
                                         DType::i32, DType::f32, DType::u8,  DType::u8,  DType::u8,
                                         DType::u64, DType::i64, DType::f64};
/// Unless a file states another.
inline constexpr int64_t kGgufAlignment = 32;

/// A value of the metadata. One that is no array counts as a list of one. Each reading throws if the kind is another.
class GgufValue {
 public:
  GgufValue(std::string where, uint32_t type, uint64_t count, std::string_view bytes)
      : where_(std::move(where)), type_(type), count_(count), bytes_(bytes) {}

  uint64_t size() const { return count_; }
  bool is_text() const;
  /// Of integers, floats or bools.
  std::vector<double> numbers() const;
  std::vector<std::string_view> texts() const;
  /// The one value of a list whose values are all alike.
  double number() const;
  std::string_view text() const;

  [[noreturn]] void refuse(std::string_view why) const;

 private:
  std::string where_;
  uint32_t type_;
  uint64_t count_;
  std::string_view bytes_;
};

struct GgufTensor {
  uint32_t type = 0;           ///< ggml's number for it
  std::vector<int64_t> shape;  ///< Outermost axis first, unlike in the file.
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

/// A mapped GGUF file of version 2 or 3, whose header has been checked against its length.
class GgufFile {
 public:
  /// Messages call the file `name`.
  GgufFile(const Path& path, std::string name);

  const std::string& name() const { return name_; }
  const std::map<std::string, GgufValue>& metadata() const { return metadata_; }
  /// Null if there is none.
  const GgufValue* find(const std::string& key) const;
  const GgufValue& at(const std::string& key) const;
  double number(const std::string& key, double fallback) const;
  std::string text(const std::string& key, std::string_view fallback) const;
  const std::map<std::string, GgufTensor>& tensors() const { return tensors_; }

  /// How many files the model is split into.
  int64_t parts() const;
  /// Takes the tensors of the next part.
  void append(const GgufFile& part);

 private:
  std::string name_;
  std::shared_ptr<MappedFile> mapping_;
  std::map<std::string, GgufValue> metadata_;
  std::map<std::string, GgufTensor> tensors_;
  int64_t appended_ = 0;
};

bool is_gguf_file(const Path& path);

/// For a name such as NAME-00002-of-00003.gguf, the names of all parts in order; otherwise none.
std::vector<std::string> gguf_part_names(const std::string& file_name);

/// Opens the parts of one model, given in order, as one file.
GgufFile read_gguf(std::span<const Path> parts, const std::string& name);

}  // namespace planish
