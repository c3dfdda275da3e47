#include "convert/onnx/importer.h"

namespace planish::onnx {
namespace {

std::optional<int64_t> listable(Term count) {
  const auto known = fixed_integers(count.value->type.integers);
  return known && known->size() == 1 && (*known)[0] <= Sequence::kMaxListed ? std::optional((*known)[0]) : std::nullopt;
}

const Sequence& sequence_of(const Call& n) {
  require(n.input_count() > 0 && n.item(0).sequence, "its first input must be a sequence");
  return *n.item(0).sequence;
}

Items translate_construct(Call& n, Importer&, Scope&) {
  Terms elements{n[0]};
  for (size_t input = 1; input < n.input_count(); ++input) elements.push_back(n[input]);
  return {Sequence(n.builder, {n[0].dtype()}, elements)};
}

Items translate_insert(Call& n, Importer&, Scope&) {
  return {n.has(2) ? sequence_of(n).inserted(n[1], n.indices(2)) : sequence_of(n).followed_by({n.builder, {}, {n[1]}})};
}

Items translate_split_to_sequence(Call& n, Importer&, Scope&) {
  const Term x = n[0];
  const int64_t axis = checked_axis(n.integer("axis", 0), x.rank());
  const Term split = n.has(1) ? n.indices(1) : x.integer(1);
  const bool is_single = split.rank() == 0 && listable(split) == 1;
  // PyTorch's unbind() gives a split of 1, and ONNX Runtime honours keepdims then too.
  const bool drops_axis = n.integer("keepdims", 1) == 0 && split.rank() == 0;
  require(is_single || !drops_axis, "planish lacks keepdims=0 with another split than 1");
  const Term count = (split.rank() ? split.size(0) : (x.size(axis) + split - 1) / split).reshape({});
  const Term bounds =
      split.rank() ? x.list({0, split.apply(Accumulate{}, x.integer(0))}) : (count + 1).count_up() * split;
  const auto piece = [&](Term whole, Term edges, Term index) {
    if (is_single) return whole.take(axis, drops_axis ? index : index.reshape({1}));
    return whole.slice(axis, edges.take(0, index), edges.take(0, index + 1));
  };
  if (const auto known = listable(count)) {
    Terms pieces;
    for (int64_t index = 0; index < *known; ++index) pieces.push_back(piece(x, bounds, x.integer(index)));
    return {Sequence(x, {x.dtype()}, pieces)};
  }
  return {Sequence::generate(count, 1, [&](Body& body, Term index) {
    return Terms{piece(index.with(body.capture(x.value)), index.with(body.capture(bounds.value)), index)};
  })[0]};
}

Items translate_map(Call& n, Importer& importer, Scope& scope) {
  const auto results_at = [&](Body* body, Term index) {
    Items inputs;
    for (size_t input = 0; input < n.input_count(); ++input) {
      const Item item = body ? captured(n.item(input), *body) : n.item(input);
      inputs.push_back(item.sequence ? item.sequence->at(index) : item);
    }
    Terms results;
    for (const Item& result : importer.add_subgraph(n.subgraph("body"), inputs, scope.inner(body)))
      results.push_back(index.with(result.as_tensor()));
    return results;
  };
  const Terms* known = sequence_of(n).elements();
  if (!known || known->empty()) {
    const std::vector<Sequence> all = Sequence::generate(
        sequence_of(n).length(), n.output_count(), [&](Body& body, Term index) { return results_at(&body, index); });
    return {all.begin(), all.end()};
  }
  std::vector<Terms> columns(n.output_count());
  for (int64_t index = 0; index < std::ssize(*known); ++index) {
    const Terms results = results_at(nullptr, n.builder.integer(index));
    require(results.size() == columns.size(), "its graph gives another number of results");
    for (size_t column = 0; column < columns.size(); ++column) columns[column].push_back(results[column]);
  }
  Items sequences;
  for (const Terms& column : columns) sequences.emplace_back(Sequence(n.builder, {column[0].dtype()}, column));
  return sequences;
}

Items translate_optional(Call& n, Importer&, Scope&) {
  n.ignore({"type"});
  if (n.has(0)) return {Sequence(n.builder, {.dtype = n[0].dtype(), .is_optional = true}, {n[0]})};
  if (n.input_count() > 0 && n.item(0)) return {n.item(0)};
  return {Sequence(n.builder, {.dtype = n.element_type("type"), .is_optional = true})};
}

bool may_be_absent(const Call& n) {
  return n.input_count() > 0 && n.item(0).sequence && n.item(0).sequence->kind().is_optional;
}

Items translate_has_element(Call& n, Importer&, Scope&) {
  if (may_be_absent(n)) return {n.builder.integer(0) < sequence_of(n).length()};
  return {n.builder.integer(n.input_count() > 0 && n.item(0)).cast(DType::boolean)};
}

}  // namespace

std::map<std::string, StructureTranslator, std::less<>> sequence_translators() {
  return {
      {"Identity", [](Call& n, Importer&, Scope&) -> Items { return {n.item(0)}; }},
      {"SequenceEmpty",
       [](Call& n, Importer&, Scope&) -> Items { return {Sequence(n.builder, {dtype_of(n.integer("dtype", 1))})}; }},
      {"SequenceConstruct", translate_construct},
      {"SequenceInsert", translate_insert},
      {"SequenceErase",
       [](Call& n, Importer&, Scope&) -> Items {
         return {sequence_of(n).erased(n.has(1) ? n.indices(1) : n.builder.integer(-1))};
       }},
      {"SequenceAt", [](Call& n, Importer&, Scope&) -> Items { return {sequence_of(n).at(n.indices(1))}; }},
      {"SequenceLength", [](Call& n, Importer&, Scope&) -> Items { return {sequence_of(n).length()}; }},
      {"ConcatFromSequence",
       [](Call& n, Importer&, Scope&) -> Items {
         return {sequence_of(n).concatenated(n.integer("axis"), n.integer("new_axis", 0) != 0)};
       }},
      {"SplitToSequence", translate_split_to_sequence},
      {"SequenceMap", translate_map},
      {"Optional", translate_optional},
      {"OptionalHasElement", translate_has_element},
      {"OptionalGetElement",
       [](Call& n, Importer&, Scope&) -> Items {
         return {may_be_absent(n) ? sequence_of(n).at(n.builder.integer(0)) : n.item(0)};
       }},
  };
}

}  // namespace planish::onnx
