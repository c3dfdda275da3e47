#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "ir/encoded_tensor.h"
#include "ir/op.h"

namespace planish {

struct Node;

/// A graph input, a constant, or the result of a node. Each is assigned once.
struct Value {
  /// As in the source model; empty for a value that the source did not name.
  std::string name;
  TensorType type;
  Constant constant;
  Node* producer = nullptr;
  /// Once for each use.
  std::vector<Node*> users;
  /// Its places among the graph's outputs.
  std::vector<size_t> output_places;

  const Shape& shape() const { return type.shape; }
};

struct Node {
  Op op;
  Values inputs;
  Values outputs;
  std::list<Node>::iterator position;
  /// Which of a device's compute streams it should run on. What is put in front of it gets the same.
  int lane = 0;
};

struct Output {
  std::string name;
  Value* value;
};

/// A dataflow graph. Nodes are kept in an order in which they can run, and are checked as they are added.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  Value* add_input(std::string name, TensorType type);
  Value* add_constant(std::string name, Constant constant);
  /// Adds a node at the end, or where an InsertionPoint says.
  Values add_node(const Op& op, Values inputs);
  /// From now on add_node() gives small results that are already settled as constants, and adds no node. Shape rules
  /// then see them.
  void fold_while_building() { folds_ = true; }
  /// add_node() for an operator with one result.
  Value* add(const Op& op, Values inputs) { return add_node(op, std::move(inputs)).at(0); }
  void add_output(std::string name, Value* value);

  const std::list<Node>& nodes() const { return nodes_; }
  std::list<Node>& nodes() { return nodes_; }
  const Values& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  /// Those in use, in order of first use.
  Values constants() const;
  bool is_output(const Value* value) const { return !value->output_places.empty(); }

  /// The new operand must have the old one's dtype and shape.
  void set_operand(Node& node, size_t index, Value* value);
  /// As set_operand().
  void set_output(size_t index, Value* value);
  /// Makes every user and output of `old_value` take `new_value`, which inherits its name if it has none.
  /// Their shapes may differ in what the old one leaves unknown. The users then need infer_again(), as rewrites see to.
  void replace(Value* old_value, Value* new_value);
  /// Gives the node's results the types that its operands now lead to, and tells whether any changed.
  bool infer_again(Node& node);
  /// Nothing may use it.
  void remove_input(size_t index);
  /// Removes nodes and constants that no output needs.
  void remove_unused();
  /// Removes `node` if nothing needs it, and then likewise the nodes that fed it.
  void remove_if_unused(Node& node);

  /// A copy of what computes `outputs` from this graph's inputs and `further_inputs`. Constants are shared.
  Graph slice(const Values& further_inputs, const std::vector<Output>& outputs) const;
  Graph clone() const { return slice({}, outputs_); }

  /// While this lives, new nodes go in front of `node`.
  class InsertionPoint {
   public:
    InsertionPoint(Graph& graph, Node& node) : graph_(graph), outer_(graph.insert_before_) {
      graph.insert_before_ = &node;
    }
    InsertionPoint(const InsertionPoint&) = delete;
    InsertionPoint& operator=(const InsertionPoint&) = delete;
    ~InsertionPoint() { graph_.insert_before_ = outer_; }

   private:
    Graph& graph_;
    Node* outer_;
  };

 private:
  bool is_needed(const Node& node) const;
  void erase(Node& node);

  std::list<Value> values_;
  std::list<Node> nodes_;
  Values inputs_;
  std::vector<Output> outputs_;
  Node* insert_before_ = nullptr;
  bool folds_ = false;
};

/// Throws if a value is used before it is made, a list of users is wrong, or a type is not what its operator infers.
void verify(const Graph& graph);

/// "key=value, key=value"
std::string attributes_text(const Op& op);

/// One line a node.
std::string text_of(const Graph& graph);

}  // namespace planish
