#pragma once

#include "operations/definition.h"

namespace planish::ops {

struct Node::State {
  Operation operation;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  int stream = 0;
};

/// A graph of operations, as either builder collects it.
struct Composite {
  /// Far above real use. The first counts the nodes of nested graphs too, each time that they are used.
  static constexpr size_t kMostNodes = 100'000;
  static constexpr int kDeepest = 64;

  struct View {
    std::string source;
    std::shared_ptr<const ReshapeFunction> function;
    std::string name;
  };
  using Step = std::variant<std::shared_ptr<Node::State>, View>;

  /// Throws for a bad name.
  explicit Composite(const std::string& given_name);
  static const Definition& definition_of(const Operation& operation);

  void add_view(const std::string& source, ReshapeFunction function, const std::string& view);
  /// Checks it. Later changes to the graph or its nodes do not reach the result.
  Operation build() const;

  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Step> steps;
  std::vector<void*> streams;
  size_t nodes = 0;
  bool has_ports = false;
};

}  // namespace planish::ops
