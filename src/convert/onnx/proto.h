#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"

// ONNX's messages, as far as planish reads them. Views point into the file, and nested tensors and graphs stay encoded
// until they are needed.

namespace planish::onnx {

using Bytes = std::string_view;

struct AttributeProto {
  std::string_view name;
  /// Inside a function: the attribute of the call that it stands for.
  std::string_view reference;
  /// One value counts as a list of one.
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::vector<std::string_view> texts;
  std::optional<Bytes> tensor;
  std::optional<Bytes> graph;
  /// Of the type of a tensor or an optional one.
  int64_t element_type = 0;
};

struct NodeProto {
  std::string_view name;
  std::string_view type;
  std::string_view domain;  ///< Empty for the standard one.
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;

  /// "Relu", or "com.example.Op"
  std::string full_type() const;
  /// Null if it has none of that name.
  const AttributeProto* attribute(std::string_view key) const;
  int64_t integer(std::string_view key, int64_t fallback) const;
};

struct ValueProto {
  struct Axis {
    int64_t length = -1;
    std::string_view name;
  };
  std::string_view name;
  /// "a sequence", say, if it is no tensor.
  std::string_view other_kind;
  int64_t element_type = 0;
  std::optional<std::vector<Axis>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<Bytes> initializers;
  std::vector<ValueProto> inputs;
  std::vector<ValueProto> outputs;
  bool has_sparse_initializers = false;
};

struct FunctionProto {
  NodeProto signature;  ///< Its attributes are the defaults.
  std::vector<NodeProto> nodes;
  int64_t opset = 0;
};

struct TensorProto {
  std::string_view name;
  int64_t element_type = 0;
  std::vector<int64_t> shape;
  /// The elements are in one of these.
  Bytes raw;
  std::string fixed_width;
  std::vector<int64_t> varints;
  std::map<std::string_view, std::string_view> external;
  bool is_external = false;
};

struct ModelProto {
  std::optional<Bytes> graph;
  int64_t opset = 0;                               ///< Of the standard domain.
  std::map<std::string, FunctionProto> functions;  ///< By function_key().
  std::map<std::string_view, std::string_view> metadata;
};

std::string function_key(const NodeProto& call);

ModelProto parse_model(Bytes message);
GraphProto parse_graph(Bytes message);
TensorProto parse_tensor(Bytes message);

bool has_dtype(int64_t element_type);
/// Throws for a type that planish lacks.
DType dtype_of(int64_t element_type);
int64_t element_type_of(DType dtype);
/// In a file, where elements of under a byte are packed.
int stored_bits(DType dtype);

}  // namespace planish::onnx
