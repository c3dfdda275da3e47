// The two public ways to fill in a Composite.

#include <ranges>

#include "compiler/device.h"
#include "operations/composite.h"

namespace planish::ops {

const std::string& Node::get_output(size_t index) const {
  if (index >= state_->outputs.size())
    throw std::out_of_range(
        fmt::format("{} has {} outputs, and so no output {}.", operation().name(), state_->outputs.size(), index));
  return state_->outputs[index];
}

const std::vector<std::string>& Node::in_tensor_ids() const { return state_->inputs; }
const std::vector<std::string>& Node::out_tensor_ids() const { return state_->outputs; }
const Operation& Node::operation() const { return state_->operation; }
void Node::set_op(Operation operation) { state_->operation = std::move(operation); }
int Node::get_stream_id() const { return state_->stream; }

void Node::set_stream_id(int id) {
  require_option(id >= 0 && id < kMostLanes, "the stream id is {}, but must be from 0 to {}.", id, kMostLanes - 1);
  state_->stream = id;
}

Builder::Builder(const std::string& name) : graph_(std::make_unique<Composite>(name)) {}
Builder::Builder(Builder&&) noexcept = default;
Builder& Builder::operator=(Builder&&) noexcept = default;
Builder::~Builder() = default;

std::string Builder::add_input(const std::string& name) { return graph_->inputs.emplace_back(name); }

Node Builder::add_node(std::vector<std::string> inputs, Operation operation) {
  const auto node = std::make_shared<Node::State>(Node::State{std::move(operation), std::move(inputs)});
  for (size_t index = 0; index < node->operation.output_num(); ++index)
    node->outputs.push_back(fmt::format("node{}_outTensor{}_{}", graph_->nodes, index, node->operation.name()));
  ++graph_->nodes;
  graph_->steps.emplace_back(node);
  return Node(node);
}

Builder& Builder::reshape(const std::string& source, ReshapeFunction function, const std::string& view) {
  graph_->add_view(source, std::move(function), view);
  return *this;
}

void Builder::mark_output(const std::string& name) {
  const auto makes_it = [&](const Composite::Step& step) {
    return step.index() == 0 && std::ranges::count(std::get<0>(step)->outputs, name) > 0;
  };
  require_option(std::ranges::any_of(std::views::reverse(graph_->steps), makes_it),
                 "{}: '{}' is no node's output, and so cannot be one of the graph's.", graph_->name, name);
  graph_->outputs.push_back(name);
}

void Builder::set_execute_streams(std::vector<void*> streams) {
  require_option(!std::ranges::count(streams, nullptr) && streams.size() <= kMostLanes,
                 "{}: give at most {} streams, of which none is null.", graph_->name, kMostLanes);
  graph_->streams = std::move(streams);
}

Operation Builder::build() const { return graph_->build(); }

GraphBuilder::GraphBuilder(const std::string& name) : graph_(std::make_unique<Composite>(name)) {}
GraphBuilder::GraphBuilder(GraphBuilder&&) noexcept = default;
GraphBuilder& GraphBuilder::operator=(GraphBuilder&&) noexcept = default;
GraphBuilder::~GraphBuilder() = default;

GraphBuilder& GraphBuilder::set_input_output(std::vector<std::string> inputs, std::vector<std::string> outputs) {
  graph_->inputs = std::move(inputs);
  graph_->outputs = std::move(outputs);
  graph_->has_ports = true;
  return *this;
}

GraphBuilder& GraphBuilder::add_operation(Operation operation, std::vector<std::string> inputs,
                                          std::vector<std::string> outputs) {
  require_option(graph_->has_ports, "{}: call set_input_output before add_operation.", graph_->name);
  graph_->steps.emplace_back(
      std::make_shared<Node::State>(Node::State{std::move(operation), std::move(inputs), std::move(outputs)}));
  return *this;
}

GraphBuilder& GraphBuilder::reshape(const std::string& source, ReshapeFunction function, const std::string& view) {
  graph_->add_view(source, std::move(function), view);
  return *this;
}

Operation GraphBuilder::build() const { return graph_->build(); }

}  // namespace planish::ops
