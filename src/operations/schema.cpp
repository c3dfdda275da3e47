#include "operations/schema.h"

#include <charconv>
#include <sstream>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"

namespace planish::ops {
namespace {

using Members = std::vector<std::pair<std::string, int64_t>>;

// From a list such as "A = -1, B".
Members members_of(detail::Names names) {
  Members members;
  std::istringstream list{std::string(names.members)};
  for (std::string entry; std::getline(list, entry, ',');) {
    const size_t equals = entry.find('=');
    const int64_t next = members.empty() ? 0 : members.back().second + 1;
    members.emplace_back(trimmed(std::string_view(entry).substr(0, equals)),
                         equals == std::string::npos ? next : std::stoll(entry.substr(equals + 1)));
  }
  return members;
}

/// One field, whatever its type, so that the walks below are compiled once.
struct Field {
  struct Choice {
    detail::Names names;
    int64_t value;
    std::function<void(int64_t)> set;
  };
  struct Record {
    detail::Names names;
    std::vector<Field> fields;
    /// Those of one that was made on its own.
    OrderedJson (*describe_new)();
  };

  std::variant<bool*, int64_t*, double*, std::string*, std::vector<int64_t>*, std::vector<double>*, void**, Choice,
               Record>
      place;
};

OrderedJson describe(const Field::Record& record);

template <class T>
Field field_of(T& value) {
  if constexpr (std::is_enum_v<T>) {
    return {Field::Choice{names_of(value), value, [&value](int64_t number) { value = static_cast<T>(number); }}};
  } else if constexpr (requires { value.fields(); }) {
    const auto describe_new = [] {
      T fresh;
      return describe(std::get<Field::Record>(field_of(fresh).place));
    };
    return {Field::Record{names_of(value),
                          std::apply([](auto&... all) { return std::vector{field_of(all)...}; }, value.fields()),
                          describe_new}};
  } else {
    return {&value};
  }
}

Field::Record record_of(Param& param) {
  return std::get<Field::Record>(std::visit([](auto& one) { return field_of(one); }, param).place);
}

template <class... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};
template <class... Visitors>
Overloaded(Visitors...) -> Overloaded<Visitors...>;

/// Calls the visitor that suits each field, with its name first.
template <class... Visitors>
void for_each_field(const Field::Record& record, Visitors... visitors) {
  const Overloaded visit{visitors...};
  for (size_t index = 0; const auto& member : members_of(record.names))
    std::visit([&](const auto& place) { visit(member.first, place); }, record.fields[index++].place);
}

OrderedJson describe_enum(detail::Names names) {
  return {{"name", names.type}, {"is_shared", names.is_shared}, {"members", members_of(names)}};
}

OrderedJson describe(const Field::Record& record) {
  OrderedJson fields = OrderedJson::array();
  const auto add = [&](const std::string& name, const char* kind, const OrderedJson& value,
                       const OrderedJson& type = {}) {
    fields.push_back({{"name", name}, {"kind", kind}, {"default", value}, {"type", type}});
  };
  using Name = const std::string&;
  for_each_field(
      record, [&](Name name, bool* value) { add(name, "bool", *value); },
      [&](Name name, int64_t* value) { add(name, "int", *value); },
      [&](Name name, double* value) { add(name, "float", *value); },
      [&](Name name, std::string* value) { add(name, "str", *value); },
      [&](Name name, std::vector<int64_t>* value) { add(name, "list[int]", *value); },
      [&](Name name, std::vector<double>* value) { add(name, "list[float]", *value); },
      [&](Name name, void**) { add(name, "object", nullptr); },
      [&](Name name, const Field::Choice& choice) { add(name, "enum", choice.value, describe_enum(choice.names)); },
      [&](Name name, const Field::Record& inner) {
        OrderedJson values = OrderedJson::array();
        for (const OrderedJson described = describe(inner); const OrderedJson& field : described["fields"])
          values.push_back(field["default"]);
        add(name, "record", values, inner.describe_new());
      });
  return {{"name", record.names.type}, {"fields", fields}};
}

// Unlike strtod(), this ignores the locale, which the user's program may have set.
double real_in(const Json& json) {
  const std::string_view text = json.get_ref<const std::string&>();
  double real = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), real);
  PLANISH_CHECK(error == std::errc() && end == text.end());
  return real;
}

void read(const Field::Record& record, const Json& json) {
  using Name = const std::string&;
  for_each_field(
      record, [&](Name name, auto* value) { json.at(name).get_to(*value); },
      [&](Name name, double* value) { *value = real_in(json.at(name)); },
      [&](Name name, std::vector<double>* list) {
        std::ranges::transform(json.at(name), std::back_inserter(*list), real_in);
      },
      [&](Name name, void** handle) { *handle = json.at(name).is_null() ? nullptr : static_cast<void*>(handle); },
      [&](Name name, const Field::Choice& choice) { choice.set(json.at(name).get<int64_t>()); },
      [&](Name name, const Field::Record& inner) { read(inner, json.at(name)); });
}

void check(const Field::Record& record) {
  const auto check_integer = [](const std::string& name, int64_t value) {
    if (value < INT32_MIN || value > UINT32_MAX) fail("{} holds {}, which does not fit 32 bits.", name, value);
  };
  using Name = const std::string&;
  for_each_field(
      record, [](Name, auto*) {}, [&](Name name, int64_t* value) { check_integer(name, *value); },
      [&](Name name, std::vector<int64_t>* list) {
        for (const int64_t value : *list) check_integer(name, value);
      },
      [](Name name, const Field::Choice& choice) {
        const std::string member = member_name(choice.names, choice.value);
        if (member.empty() || (member.ends_with("MAX") && !member.ends_with("MIN_MAX")))
          fail("{} is {}, which is no {} to choose.", name, member.empty() ? std::to_string(choice.value) : member,
               choice.names.type);
      },
      [](Name, const Field::Record& inner) { check(inner); });
}

template <size_t... kIndices>
std::vector<Param> default_params(std::index_sequence<kIndices...>) {
  return {Param(std::in_place_index<kIndices>)...};
}

std::vector<Param> all_params() { return default_params(std::make_index_sequence<std::variant_size_v<Param>>()); }

std::string_view type_name(const Param& param) {
  return std::visit([](const auto& one) { return names_of(one).type; }, param);
}

}  // namespace

std::string member_name(detail::Names names, int64_t value) {
  for (const auto& [name, number] : members_of(names))
    if (number == value) return name;
  return "";
}

std::string operation_name(const Param& param) {
  const std::string_view type = type_name(param);
  return std::string(type.substr(0, type.rfind("Param"))) + "Operation";
}

void check_fields(const Param& param) {
  Param copy = param;
  check(record_of(copy));
}

std::string schema_of_params() {
  OrderedJson schema;
  for (const detail::Names names :
       {names_of(AclDataType{}), names_of(AclFormat{}), names_of(InputLayout{}), names_of(QuantType{}),
        names_of(DynamicQuantType{}), names_of(ActivationType{}), names_of(CommMode{})})
    schema["enums"].push_back(describe_enum(names));
  for (Param& param : all_params()) schema["params"].push_back(describe(record_of(param)));
  return json_text(schema);
}

Param param_from_json(const std::string& type, const std::string& fields) {
  for (Param& param : all_params()) {
    if (type_name(param) != type) continue;
    read(record_of(param), Json::parse(fields));
    return param;
  }
  fail<UsageError>("{} is no operator's Param.", type);
}

}  // namespace planish::ops
