#include "operations/definition.h"

#include "operations/schema.h"
#include "ops/ragged_attention.h"
#include "ops/scattering.h"

namespace planish::ops {
namespace {

// No rewrite moves these, so they are sure to have read before a later node writes.
bool reads_in_its_turn(const planish::Node* node) {
  if (!node->op.as<Reshape>()) return node->op.as<RaggedAttention>() || node->op.as<WriteRows>();
  const auto& users = node->outputs[0]->users;
  return !users.empty() && std::ranges::all_of(users, reads_in_its_turn);
}

}  // namespace

Operands Call::apply(const Definition& definition, Trace& trace, Operands inputs, std::string where) {
  for (size_t index = 0; Operand & input : inputs) {
    input.label = fmt::format("{}: the input '{}'", where, definition.inputs[index++]);
    input.given_shape_ = input.shape_;
  }
  Call call(definition, trace, std::move(inputs), std::move(where));
  try {
    Operands results = definition.build(call);
    PLANISH_CHECK(results.size() == definition.outputs);
    for (const Operand& result : results) trace.storages.push_back(result.storage());
    return results;
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    fail<UsageError>("{}: {}", call.where_, error.what());
  }
}

const Operand& Call::operator[](std::string_view name) const {
  return inputs_.at(std::ranges::find(definition_.inputs, name) - definition_.inputs.begin());
}

Terms Call::on_host(const Terms& operands, Types results, std::function<void(Views, Views)> body) const {
  Values values;
  for (const Term& operand : operands) values.push_back(operand.value);
  Terms made;
  for (Value* result : trace_.graph.add_node(HostStep{std::move(results), std::move(body)}, values))
    made.push_back(graph().with(result));
  return made;
}

// Fusion may move a reader behind the write. So readers get a copy, which is removed again if there are none.
void Call::keep_for_earlier_readers(const Operand::Storage& storage) const {
  Graph& graph = trace_.graph;
  Value* old = storage.numbers.value;
  const std::vector<planish::Node*> readers = old->users;
  const auto after = old->producer ? std::next(old->producer->position) : graph.nodes().begin();
  std::optional<Graph::InsertionPoint> here;
  if (after != graph.nodes().end()) here.emplace(graph, *after);
  const Term flat = storage.numbers.reshape({product(old->shape())});
  const Term copy = flat.apply(Concat{}).reshape(old->shape());
  for (planish::Node* reader : readers)
    for (size_t operand = 0; !reads_in_its_turn(reader) && operand < reader->inputs.size(); ++operand)
      if (reader->inputs[operand] == old) graph.set_operand(*reader, operand, copy.value);
  for (const auto& other : trace_.storages)
    if (other.get() != &storage && other->numbers.value == old) other->numbers = copy;
}

void Call::write_rows(const Operand& target, Term rows, Term places) const {
  Operand::Storage& storage = *target.storage();
  if (storage.input < 0) target.refuse("be an input of the graph, since it is written in place");
  trace_.updated.emplace(storage.input, target.label);
  keep_for_earlier_readers(storage);
  const Index shape = places.value ? Index{kAny, rows.width()} : shape_of(rows);
  storage.numbers = target.viewed(shape).held().apply(WriteRows{}, rows, places);
}

void Call::overwrite(const Operand& target, const Operand& numbers) const {
  if (target.storage() == numbers.storage()) return;
  target.typed({numbers.dtype()}).shaped(numbers.shape());
  if (target.storage()->input < 0)
    target.storage()->numbers = numbers.held();
  else
    write_rows(target, numbers.viewed({1, numbers.size()}).stored(), {});
}

void require_at_most_one(std::initializer_list<std::pair<bool, const char*>> options) {
  const char* first = nullptr;
  for (const auto& [is_set, name] : options) {
    require_option(!is_set || !first, "{} and {} rule each other out. Leave one of them.", first ? first : "", name);
    if (is_set) first = name;
  }
}

DType half_type(AclDataType type) {
  require_option(type == ACL_FLOAT16 || type == ACL_BF16, "out_data_type is {}, but must be ACL_FLOAT16 or ACL_BF16.",
                 member_name(type));
  return element_type(type);
}

DType element_type(AclDataType type) {
  static const std::map<AclDataType, DType> types{
      {ACL_FLOAT, DType::f32},   {ACL_FLOAT16, DType::f16}, {ACL_BF16, DType::bf16},  {ACL_DOUBLE, DType::f64},
      {ACL_INT8, DType::i8},     {ACL_INT16, DType::i16},   {ACL_INT32, DType::i32},  {ACL_INT64, DType::i64},
      {ACL_UINT8, DType::u8},    {ACL_UINT16, DType::u16},  {ACL_UINT32, DType::u32}, {ACL_UINT64, DType::u64},
      {ACL_BOOL, DType::boolean}};
  require_option(types.contains(type),
                 "out_tensor_type cannot be {}. Use a float, a bool, or an integer of 8 bits or more.",
                 member_name(type));
  return types.at(type);
}

Definition define_any(const Param& param) {
  const std::string name = operation_name(param);
  try {
    check_fields(param);
    Definition definition = std::visit([](const auto& one) { return define(one); }, param);
    std::erase(definition.inputs, "");
    definition.name = name;
    return definition;
  } catch (const Error& error) {
    fail<UsageError>("{}: {}", name, error.what());
  }
}

}  // namespace planish::ops
