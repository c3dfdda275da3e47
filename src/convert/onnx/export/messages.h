#pragma once

#include <functional>
#include <variant>

#include "ir/tensor_type.h"

// ONNX's messages, as far as planish writes them. Each function gives an encoded field of the message that holds it, so
// that a graph is the concatenation of its fields, and weights can follow straight from where they lie.

namespace planish::onnx {

using Names = std::vector<std::string>;

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

struct EncodedGraph {
  std::string fields;
};
using Setting = std::variant<int64_t, float, std::string, std::vector<int64_t>, EncodedGraph>;
using Settings = std::map<std::string, Setting>;

struct Initializer {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  /// Called as the file is written, so that only one rearranged weight is in memory at a time.
  std::function<Tensor()> make;

  uint64_t bytes() const;
};

/// The tensor, with elements of under a byte packed.
Tensor stored_form(const Tensor& tensor);

/// Of a Cast that does what planish's does.
Settings cast_settings(DType to);

/// The start of a field whose `bytes` must follow.
std::string field_head(uint32_t tag, uint64_t bytes);

// Fields of a graph.
enum class ValueRole : uint8_t { input = 11, output, inner };
std::string value_field(ValueRole role, const std::string& name, DType dtype,
                        const std::vector<std::variant<int64_t, std::string>>& axes);
std::string sequence_field(ValueRole role, const std::string& name, DType dtype);
/// `type` may start with kMicrosoftDomain and a dot.
std::string node_field(std::string_view type, const Names& inputs, const Names& outputs, const Settings& settings);
std::string graph_name_field(const std::string& name);
/// All but its elements, which must follow.
std::string initializer_head(const Initializer& initializer);
std::string external_initializer(const Initializer& initializer, const std::string& file, uint64_t offset);

/// All but the fields of its graph, which must follow.
std::string model_head(int64_t opset, bool has_microsoft_operators, const std::map<std::string, std::string>& metadata,
                       uint64_t graph_bytes);

}  // namespace planish::onnx
