#pragma once

#include <set>

#include "convert/onnx/importer.h"

namespace planish::onnx {

/// An ONNX file as it was written, for tools that join their own facts to its nodes and tensors by name.
class Document {
 public:
  struct Wiring {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
  };
  struct Edits {
    /// By the node's place. One without outputs is left out, and so are the initializers that only it read.
    std::map<size_t, Wiring> nodes;
    /// Each becomes an initializer, in place of any other or of the node that made it.
    std::map<std::string, Tensor> constants;
  };

  explicit Document(const Path& path);

  const GraphProto& graph() const { return graph_; }
  /// An initializer or a Constant's tensor.
  std::optional<Tensor> constant(std::string_view name);
  /// The same, unread.
  std::optional<TensorProto> description(std::string_view name) const;
  Graph import(TensorHook hook) { return Importer(model_, tensors_, std::move(hook)).import(graph_); }
  /// Returns the size of what it wrote.
  uint64_t write(const Edits& edits, const Path& path);

 private:
  std::set<std::string_view> replaced_or_unread(const Edits& edits) const;

  TensorReader tensors_;
  ModelProto model_;
  GraphProto graph_;
  std::map<std::string_view, Bytes> constants_;
};

}  // namespace planish::onnx
