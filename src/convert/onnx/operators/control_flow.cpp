#include "convert/onnx/importer.h"

namespace planish::onnx {
namespace {

void append_parts(const Item& item, Values& values) {
  for (Value* part : item.sequence ? item.sequence->parts() : Values{item.as_tensor()}) values.push_back(part);
}

// Takes the values of a node or a body in order, as tensors and sequences.
struct PartReader {
  Term builder;
  std::span<Value* const> parts;

  Value* tensor() { return std::exchange(parts, parts.subspan(1))[0]; }
  Sequence sequence(const SequenceKind& kind) {
    const Term data = builder.with(tensor());
    return {kind, data, builder.with(tensor())};
  }
};

// PyTorch's squeeze(axis) for a length that it does not know: If(length == 1) Squeeze, else nothing.
bool is_conditional_squeeze(const Value* condition, const std::array<Body, 2>& bodies,
                            const std::array<Items, 2>& results) {
  const Values& used = bodies[0].captured();
  if (used.size() != 1 || used != bodies[1].captured() || results[0].size() != 1 || !results[0][0].tensor) return false;
  const Node* squeeze = results[0][0].tensor->producer;
  const Node* test = condition->producer;
  if (!squeeze || !squeeze->op.as<Squeeze>() || squeeze->inputs[0]->producer || squeeze->inputs[0]->constant ||
      !results[1][0].tensor || results[1][0].tensor->type.rank() != used[0]->type.rank() || !test ||
      test->op.name() != "Equal")
    return false;
  const std::optional<Index> axes = listed_axes(squeeze->inputs[1]->type, used[0]->type.rank());
  return axes && axes->size() == 1 && test->inputs[1]->type.integers == Integers{1} &&
         test->inputs[0]->type.integers == Integers{used[0]->shape()[(*axes)[0]]};
}

Items translate_if(Call& n, Importer& importer, Scope& scope) {
  const std::array messages{n.subgraph("then_branch"), n.subgraph("else_branch")};
  if (const auto known = fixed_integers(n[0].value->type.integers); known && known->size() == 1)
    return importer.add_subgraph(messages[(*known)[0] ? 0 : 1], {}, scope.inner(nullptr));

  std::array<Body, 2> bodies;
  std::array<Items, 2> results;
  for (const int side : {0, 1}) results[side] = importer.add_subgraph(messages[side], {}, scope.inner(&bodies[side]));
  require(results[0].size() == results[1].size(), "the branches must give equally many results");
  // A value has one number of axes, so the length is taken to be 1. Squeeze refuses any other as the model runs.
  if (is_conditional_squeeze(n[0].value, bodies, results))
    return importer.add_subgraph(messages[0], {}, scope.inner(nullptr));

  std::vector<std::optional<SequenceKind>> kinds(results[0].size());
  for (size_t index = 0; index < kinds.size(); ++index) {
    const auto& [first, second] = std::tie(results[0][index].sequence, results[1][index].sequence);
    require(!first == !second, "planish needs both branches to give a tensor, or both a sequence or an optional");
    if (first) kinds[index] = first->kind().merged(second->kind());
  }
  Values operands{n[0].value};
  std::vector<Subgraph> branches;
  for (const int side : {0, 1}) {
    Values parts;
    for (const Item& result : results[side]) append_parts(result, parts);
    branches.push_back(bodies[side].finish(parts));
    operands.insert(operands.end(), bodies[side].captured().begin(), bodies[side].captured().end());
  }
  const Values parts = scope.graph.add_node(If{branches[0], branches[1]}, operands);
  PartReader reader{n.builder, parts};
  Items items;
  for (const auto& kind : kinds) items.push_back(kind ? Item(reader.sequence(*kind)) : reader.tensor());
  return items;
}

// A sequence to which the body only appends is not carried, which would copy it in each iteration: the loop joins
// what each adds. That is tried first for all of them.
class LoopTranslation {
 public:
  LoopTranslation(Call& n, Importer& importer, Scope& scope) : n_(n), importer_(importer), scope_(scope) {
    for (size_t input = Loop::kFirstCarried; input < n.input_count(); ++input) {
      Carried& carried = carried_.emplace_back(Carried{n.item(input)});
      if (!carried.first.sequence) continue;
      carried.kind = carried.first.sequence->kind();
      carried.is_joined = !carried.kind.is_optional;
    }
  }

  Items run() {
    for (;;) {
      try {
        if (std::optional<Items> results = attempt()) return *results;
      } catch (const NeedsStart& need) {
        const auto read =
            std::ranges::find(carried_, need.loop_input, [](const Carried& c) -> const void* { return &c; });
        if (read == carried_.end()) throw;
        read->is_joined = false;
        read->kind = read->first.sequence->kind();
      }
    }
  }

 private:
  struct Carried {
    Item first;
    SequenceKind kind;
    bool is_joined = false;
  };

  Items add_body(Items inputs, Body& body) {
    // As in ONNX Runtime, a body may ask for the iteration's number and the condition as lists of one.
    const std::vector<ValueProto> declared = parse_graph(n_.subgraph("body")).inputs;
    for (const size_t input : {Loop::kCount, Loop::kCondition})
      if (input < declared.size() && declared[input].shape && !declared[input].shape->empty())
        inputs[input] = Term{&body.graph(), inputs[input].tensor}.unsqueeze({0}).value;
    Items results = importer_.add_subgraph(n_.subgraph("body"), inputs, scope_.inner(&body));
    require(results.size() > carried_.size(), "the body gives too few results");
    for (size_t index = 0; index < carried_.size(); ++index)
      require(!results[1 + index].sequence == !carried_[index].first.sequence,
              "planish needs a carried value to stay a tensor, or a sequence or an optional");
    return results;
  }

  // The first iteration shows what an empty sequence will hold, and its tests for emptiness fold away.
  void try_first_iteration() {
    Body body;
    const Term builder{&body.graph()};
    Items inputs{builder.integer(0), builder.integer(1).cast(DType::boolean)};
    for (const Carried& carried : carried_) inputs.push_back(captured(carried.first, body));
    const Items results = add_body(inputs, body);
    for (size_t index = 0; index < carried_.size(); ++index)
      if (Carried& carried = carried_[index]; carried.first.sequence && !carried.is_joined)
        carried.kind = carried.kind.merged(results[1 + index].sequence->kind());
  }

  Values build(Body& body, const Values& in) {
    PartReader reader{{&body.graph()}, std::span(in).subspan(Loop::kFirstCarried)};
    Items inputs{in[Loop::kCount], in[Loop::kCondition]};
    for (const Carried& carried : carried_) {
      if (carried.is_joined)
        inputs.emplace_back(Sequence(reader.builder, {.dtype = carried.kind.dtype, .lacks_start_of = &carried}));
      else
        inputs.push_back(carried.first.sequence ? Item(reader.sequence(carried.kind)) : reader.tensor());
    }
    const Items results = add_body(inputs, body);
    Values outputs{results[0].as_tensor()};
    Values joined;
    for (size_t index = 0; index < carried_.size(); ++index) {
      Carried& carried = carried_[index];
      const Item& next = results[1 + index];
      append_parts(next, carried.is_joined ? joined : outputs);
      if (!next.sequence) continue;
      SequenceKind kind = next.sequence->kind();
      if (carried.is_joined && kind.lacks_start_of != &carried) throw NeedsStart{&carried};
      if (carried.is_joined) kind.lacks_start_of = nullptr;
      if (!carried.is_joined) kind = kind.merged(carried.kind);
      is_settled_ = is_settled_ && (carried.is_joined || kind == carried.kind);
      carried.kind = kind;
    }
    for (const Item& slice : std::span(results).subspan(1 + carried_.size())) outputs.push_back(slice.as_tensor());
    outputs.insert(outputs.end(), joined.begin(), joined.end());
    return outputs;
  }

  // Nothing if the kind of a sequence has changed.
  std::optional<Items> attempt() {
    const auto is_blank = [](const Carried& c) { return c.first.sequence && !c.is_joined && !c.kind.shape; };
    if (std::ranges::any_of(carried_, is_blank)) try_first_iteration();
    Values operands;
    int64_t joined = 0;
    for (const Carried& carried : carried_) {
      if (carried.is_joined) {
        joined += Sequence::kParts;
        continue;
      }
      if (carried.first.sequence) carried.first.sequence->require_start();
      append_parts(carried.first, operands);
    }
    is_settled_ = true;
    const Values parts = add_loop(scope_.graph, n_.optional(0), n_.optional(1), operands,
                                  std::bind_front(&LoopTranslation::build, this), joined);
    if (!is_settled_) return std::nullopt;

    PartReader reader{n_.builder, std::span(parts).first(parts.size() - joined)};
    PartReader additions{n_.builder, std::span(parts).last(joined)};
    Items results;
    for (const Carried& carried : carried_) {
      if (carried.is_joined)
        results.emplace_back(carried.first.sequence->followed_by(additions.sequence(carried.kind)));
      else
        results.push_back(carried.first.sequence ? Item(reader.sequence(carried.kind)) : reader.tensor());
    }
    results.insert(results.end(), reader.parts.begin(), reader.parts.end());
    return results;
  }

  Call& n_;
  Importer& importer_;
  Scope& scope_;
  std::vector<Carried> carried_;
  bool is_settled_ = false;
};

Items translate_loop(Call& n, Importer& importer, Scope& scope) { return LoopTranslation(n, importer, scope).run(); }

Items translate_scan(Call& n, Importer& importer, Scope& scope) {
  require(n.opset >= 9, "planish lacks the batched Scan of opset 8");
  const int64_t scanned = n.integer("num_scan_inputs");
  require(scanned > 0 && scanned <= n.input_count(), "num_scan_inputs is out of range");
  const size_t states = n.input_count() - scanned;
  const auto setting = [&](const char* name, size_t index) {
    const Index all = n.integers(name);
    return index < all.size() ? all[index] : 0;
  };
  Values carried;
  Terms sources;
  for (size_t input = 0; input < states; ++input) carried.push_back(n[input].value);
  for (int64_t index = 0; index < scanned; ++index) {
    const Term source = n[states + index].move_axis(setting("scan_input_axes", index), 0);
    sources.push_back(setting("scan_input_directions", index) ? source.reversed(0) : source);
  }

  Values results = add_loop(scope.graph, sources[0].size(0).value, nullptr, carried, [&](Body& body, const Values& in) {
    const Term iteration{&body.graph(), in[Loop::kCount]};
    Items inputs(in.begin() + Loop::kFirstCarried, in.end());
    for (const Term& source : sources)
      inputs.emplace_back(iteration.with(body.capture(source.value)).take(0, iteration));
    Values outputs{in[Loop::kCondition]};
    for (const Item& result : importer.add_subgraph(n.subgraph("body"), inputs, scope.inner(&body)))
      outputs.push_back(result.as_tensor());
    return outputs;
  });
  for (size_t index = 0; states + index < results.size(); ++index) {
    Term stack = n.builder.with(results[states + index]);
    if (setting("scan_output_directions", index)) stack = stack.reversed(0);
    results[states + index] = stack.move_axis(0, setting("scan_output_axes", index)).value;
  }
  return {results.begin(), results.end()};
}

}  // namespace

std::map<std::string, StructureTranslator, std::less<>> control_flow_translators() {
  return {{"If", translate_if}, {"Loop", translate_loop}, {"Scan", translate_scan}};
}

}  // namespace planish::onnx
