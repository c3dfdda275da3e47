#include "operations/composite.h"

#include <set>

#include "base/strings.h"
#include "operations/operation_state.h"

namespace planish::ops {
namespace {

/// Gives each name of a graph its tensor, step by step.
class CompositeCall {
 public:
  CompositeCall(const Composite& graph, const Call& call) : call_(call) {
    for (size_t index = 0; const std::string& name : graph.inputs) tensors_.emplace(name, call.inputs()[index++]);
    for (const Composite::Step& step : graph.steps) std::visit([this](const auto& one) { take(one); }, step);
  }

  Operands named(const std::vector<std::string>& names) const {
    Operands operands;
    for (const std::string& name : names) operands.push_back(tensors_.at(name));
    return operands;
  }

 private:
  void take(const Composite::View& view) {
    const Operand& source = tensors_.at(view.source);
    const Index shape = (*view.function)(source.shape());
    const bool is_shape = shape.size() <= 8 && std::ranges::all_of(shape, [](int64_t length) { return length >= 0; });
    if (!is_shape || element_count(shape) != source.size())
      fail<UsageError>(
          "{}: the reshape of '{}' to '{}' turns {} into {}. Keep the number of elements, in 8 axes at most.",
          call_.where(), view.source, view.name, shape_text(source.shape()), shape_text(shape));
    call_.trace().views.push_back({view.function, source.shape(), shape});
    tensors_.emplace(view.name, source.viewed(shape));
  }

  void take(const std::shared_ptr<Node::State>& node) {
    std::list<planish::Node>& nodes = call_.trace().graph.nodes();
    const planish::Node* last = nodes.empty() ? nullptr : &nodes.back();
    const std::string where = fmt::format("{}, node {}, {}", call_.where(), count_++, node->operation.name());
    const Operands results =
        Call::apply(Composite::definition_of(node->operation), call_.trace(), named(node->inputs), where);
    for (size_t index = 0; const std::string& name : node->outputs) {
      const Operand& result = results[index++];
      const auto [entry, is_new] = tensors_.emplace(name, result);
      entry->second.label = fmt::format("{}: the output '{}'", where, name);
      if (!is_new) call_.overwrite(entry->second, result);
    }
    for (auto added = nodes.rbegin(); added != nodes.rend() && &*added != last; ++added)
      if (added->lane == 0) added->lane = node->stream;
  }

  const Call& call_;
  std::map<std::string, Operand> tensors_;
  size_t count_ = 0;
};

void check_wiring(const Composite& graph) {
  std::set<std::string> known;
  std::set<std::string> written;
  const auto introduce = [&](const std::string& name) {
    require_option(known.insert(name).second, "{}: two tensors are called '{}'. Rename one.", graph.name, name);
  };
  const auto read = [&](const std::string& name) {
    require_option(known.contains(name),
                   "{}: '{}' is read before anything makes it. Add it as an input, or its node earlier.", graph.name,
                   name);
  };
  std::ranges::for_each(graph.inputs, introduce);
  for (size_t number = 0; const Composite::Step& step : graph.steps) {
    if (const auto* view = std::get_if<Composite::View>(&step)) {
      read(view->source);
      introduce(view->name);
      continue;
    }
    const auto& [operation, inputs, outputs, stream] = *std::get<0>(step);
    require_option(inputs.size() == operation.input_num() && outputs.size() == operation.output_num(),
                   "{}, node {}: {} has {} inputs and {} outputs, but was given {} and {}.", graph.name, number,
                   operation.name(), operation.input_num(), operation.output_num(), inputs.size(), outputs.size());
    require_option(graph.streams.empty() || stream < std::ssize(graph.streams),
                   "{}, node {}: its stream id is {}, but only {} streams were given.", graph.name, number, stream,
                   graph.streams.size());
    std::ranges::for_each(inputs, read);
    known.insert(outputs.begin(), outputs.end());
    written.insert(outputs.begin(), outputs.end());
    ++number;
  }
  for (const std::string& name : graph.outputs)
    require_option(written.contains(name), "{}: no node writes the output '{}'.", graph.name, name);
}

}  // namespace

Composite::Composite(const std::string& given_name) : name(given_name.empty() ? "GraphOperation" : given_name) {
  const auto is_allowed = [](unsigned char letter) { return letter == '_' || (letter < 128 && std::isalnum(letter)); };
  require_option(name.size() <= 128 && std::ranges::all_of(name, is_allowed),
                 "a graph cannot be called '{}'. Use at most 128 letters, digits and underscores.", printable(name));
}

const Definition& Composite::definition_of(const Operation& operation) { return operation.state_->definition; }

void Composite::add_view(const std::string& source, ReshapeFunction function, const std::string& view) {
  require_option(function != nullptr, "{}: the reshape of '{}' has no function.", name, source);
  steps.emplace_back(View{source, std::make_shared<const ReshapeFunction>(std::move(function)), view});
}

Operation Composite::build() const {
  check_wiring(*this);
  const auto frozen = std::make_shared<Composite>(*this);
  Definition definition{
      inputs, outputs.size(), [frozen](Call& call) { return CompositeCall(*frozen, call).named(frozen->outputs); },
      name,   streams,        0};
  for (Step& step : frozen->steps) {
    auto* node = std::get_if<0>(&step);
    if (!node) continue;
    *node = std::make_shared<Node::State>(**node);
    definition.operators += definition_of((*node)->operation).operators;
    definition.depth = std::max(definition.depth, definition_of((*node)->operation).depth + 1);
  }
  require_option(definition.operators > 0, "{} has no nodes. Add one.", name);
  require_option(definition.operators <= kMostNodes && definition.depth <= kDeepest,
                 "{} holds {} operators in {} levels of graphs. The limits are {} and {}.", name, definition.operators,
                 definition.depth, kMostNodes, kDeepest);
  return Operation(std::make_shared<Operation::State>(std::move(definition)));
}

}  // namespace planish::ops
