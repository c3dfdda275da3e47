#include "grammar/json_schema.h"

#include <ranges>

#include "base/error.h"
#include "base/strings.h"
#include "grammar/json_text.h"
#include "grammar/schema_keywords.h"

namespace planish {
namespace {

std::string pattern_of_format(const std::string& format) {
  const std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string label = R"([a-zA-Z\d]([a-zA-Z\d-]{0,38}[a-zA-Z\d])?)";
  const std::map<std::string, std::string> patterns{
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P(\d{1,6}[YMWD]|(\d{1,6}D)?T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S)))"},
      {"uuid", R"([\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})"},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"hostname", label + R"((\.)" + label + "){0,5}"},
      {"email", R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@()" + label + R"(\.){1,4}[a-z]{2,12})"},
      {"uri", R"([a-z]{1,12}://)" + label + R"((\.)" + label +
                  R"(){0,5}(:\d{1,4})?([/?]([\w.~!$&'()*+,;=:@/?-]|%[\dA-F]{2})*)?(#[\w.~/-]*)?)"}};
  if (!patterns.contains(format))
    fail("the schema's format '{}' is not supported. Give a pattern in its place.", printable(format));
  return "^" + patterns.at(format) + "$";
}

class SchemaReader {
 public:
  using Language = Grammar::Language;
  using Schema = OrderedJson;

  SchemaReader(Grammar& grammar, const Schema& root)
      : g_(grammar), root_(root), space_(json_space(g_)), character_(any_json_character(g_)) {}

  Language language_of(const Schema& given) {
    if (given.is_boolean()) return given.get<bool>() ? anything() : Grammar::kNothing;
    if (depth_ == kDeepestSchema || ++parts_read_ > kMostSchemaParts)
      fail("the schema has more than {} parts, or is nested more than {} deep. Simplify it.", kMostSchemaParts,
           kDeepestSchema);
    ++depth_;
    const Language language = by_keywords(enforced_keywords(given));
    --depth_;
    return language;
  }

 private:
  static constexpr int kDeepestSchema = 128;
  static constexpr int kMostSchemaParts = 20'000;

  static Schema take(Schema& schema, const char* key) {
    Schema value = std::move(schema[key]);
    schema.erase(key);
    return value;
  }

  static Schema take_list(Schema& schema, const char* key) {
    if (schema.contains(key) && !schema[key].is_array()) fail("the schema's '{}' must be a list.", key);
    return schema.contains(key) ? take(schema, key) : Schema::array();
  }

  static int32_t count_in(const Schema& schema, const char* key, int32_t otherwise) {
    if (!schema.contains(key)) return otherwise;
    if (!schema[key].is_number() || schema[key] < 0) fail("the schema's '{}' must be a count.", key);
    return static_cast<int32_t>(std::min<double>(schema[key].get<double>(), Grammar::kUnbounded));
  }

  const Schema& target_of(const std::string& reference) const {
    if (reference.starts_with('#'))
      if (const Schema::json_pointer place(reference.substr(1)); root_.contains(place)) return root_[place];
    fail("the schema refers to '{}', which it does not hold. Put that under $defs.", printable(reference));
  }

  Language referred_to(Schema schema) {
    const std::string name = json_text(schema);
    if (const auto known = references_.find(name); known != references_.end()) return known->second;
    const Language rule = references_[name] = g_.rule();
    const Schema& target = target_of(take(schema, "$ref"));
    const Language body = language_of(merged_schema(schema, target));
    g_.define(rule, body);
    return references_[name] = body;
  }

  // The grammar is narrower than the schema, so it can vouch for a value but not rule one out.
  bool allows_listed(const Schema& schema, const Schema& value) {
    if (!is_within_bounds(schema, value)) return false;
    const bool has_form = value.is_string() ? schema.contains("pattern") || schema.contains("format")
                                            : value.is_structured() && schema.size() > schema.count("type");
    if (has_form && !g_.matches(of_type(value.type_name(), schema), json_text(value)))
      fail("the schema lists {}, which may not meet the keywords beside it. Leave those out.",
           printable(json_text(value)));
    return true;
  }

  /// A value's type or, for an object, the constants among its required properties.
  Schema marks_of(const Schema& given) const {
    const Schema& schema = given.contains("$ref") ? target_of(given["$ref"]) : given;
    Schema marks = Schema::object();
    if (!schema.is_object()) return marks;
    if (schema.contains("const")) marks["const"] = schema["const"];
    const Schema type = schema.value("type", Schema());
    if (type.is_string()) marks["type"] = type == "integer" ? Schema("number") : type;
    if (type != "object" || !schema.contains("properties")) return marks;
    for (const Schema& name : schema.value("required", Schema::array())) {
      const Schema property = schema["properties"].value(name.get<std::string>(), Schema());
      if (property.contains("const")) marks[json_text(name)] = property["const"];
      if (property.contains("enum") && property["enum"].size() == 1) marks[json_text(name)] = property["enum"].front();
    }
    return marks;
  }

  void require_disjoint(const Schema& choices) const {
    std::vector<Schema> earlier;
    for (const Schema& choice : choices) {
      const Schema marks = marks_of(choice);
      for (const Schema& other : earlier) {
        bool differs = false;
        for (const auto& [key, value] : marks.items())
          differs |= other.contains(key) && value.is_primitive() && other[key] != value;
        if (!differs) fail("the choices of the schema's oneOf differ in no type or required constant. Use anyOf.");
      }
      earlier.push_back(marks);
    }
  }

  Language by_keywords(Schema schema) {
    if (schema.empty()) return anything();
    if (schema.contains("$ref")) return referred_to(schema);
    if (schema.contains("allOf")) {
      for (const Schema& part : take_list(schema, "allOf"))
        if (schema.is_object()) schema = merged_schema(schema, part);
      return language_of(schema);
    }
    std::vector<Language> choices;
    if (schema.contains("anyOf") || schema.contains("oneOf")) {
      const bool takes_one = schema.contains("oneOf");
      const Schema parts = take_list(schema, takes_one ? "oneOf" : "anyOf");
      if (takes_one) require_disjoint(parts);
      for (const Schema& part : parts) choices.push_back(language_of(merged_schema(schema, part)));
    } else if (schema.contains("const") || schema.contains("enum")) {
      if (schema.contains("const")) {
        const Schema listed = {{"enum", Schema::array({take(schema, "const")})}};
        schema = merged_schema(schema, listed);
      }
      for (const Schema& value : take_list(schema, "enum"))
        if (allows_listed(schema, value)) choices.push_back(g_.literal(json_text(value)));
    } else {
      for (const Schema& type : types_of(schema)) choices.push_back(of_type(type, schema));
    }
    return g_.either(choices);
  }

  // With no type, the keywords show which is meant.
  static Schema types_of(const Schema& schema) {
    if (schema.contains("type")) return schema["type"].is_array() ? schema["type"] : Schema::array({schema["type"]});
    if (schema.contains("properties") || schema.contains("required")) return Schema::array({"object"});
    if (schema.contains("items") || schema.contains("prefixItems")) return Schema::array({"array"});
    for (const char* key : {"pattern", "format", "minLength", "maxLength"})
      if (schema.contains(key)) return Schema::array({"string"});
    for (const char* key : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
      if (schema.contains(key)) return Schema::array({"number"});
    return Schema::array({"object", "array", "string", "number", "boolean", "null"});
  }

  Language anything() {
    if (anything_ == Grammar::kNothing) {
      anything_ = g_.rule();
      g_.define(anything_, language_of({{"type", types_of(Schema::object())}}));
    }
    return anything_;
  }

  Language of_type(const Schema& type, Schema schema) {
    if (type == "object") return object(schema);
    if (type == "array") return array(schema);
    if (type == "string") return string(schema);
    if (type == "boolean") return g_.either({g_.literal("true"), g_.literal("false")});
    if (type == "null") return g_.literal("null");
    if (type != "number" && type != "integer") fail("{} is no type of JSON Schema's.", printable(json_text(type)));
    const auto bounds = [&](const char* inclusive, const char* exclusive) {
      std::vector<NumberBound> found;
      for (const char* key : {inclusive, exclusive}) {
        if (!schema.contains(key)) continue;
        if (!schema[key].is_number()) fail("the schema's '{}' must be a number.", key);
        found.push_back({schema[key].get<double>(), key == exclusive});
      }
      return found;
    };
    return json_number(g_, type == "integer", bounds("minimum", "exclusiveMinimum"),
                       bounds("maximum", "exclusiveMaximum"));
  }

  Language string(const Schema& schema) {
    std::optional<Language> all;
    const auto require = [&](Language inside) {
      const Language closed = g_.sequence(inside, g_.literal("\""));
      all = all ? g_.both(*all, closed) : closed;
    };
    if (schema.contains("format")) require(json_pattern(g_, pattern_of_format(schema["format"])));
    if (schema.contains("pattern")) require(json_pattern(g_, schema["pattern"].get<std::string>()));
    if (!all || schema.contains("minLength") || schema.contains("maxLength"))
      require(
          g_.repeat(character_, count_in(schema, "minLength", 0), count_in(schema, "maxLength", Grammar::kUnbounded)));
    return g_.literal("\"", *all);
  }

  Language after_comma(Language part) { return g_.literal(",", g_.sequence(space_, part)); }

  Language enclosed(const char* opening, Language content, bool may_be_empty, const char* closing) {
    const Language filled = g_.sequence({space_, content, space_});
    return g_.sequence({g_.literal(opening), may_be_empty ? g_.optional(filled) : filled, g_.literal(closing)});
  }

  Language array(Schema& schema) {
    const Schema first = take_list(schema, "prefixItems");
    const int32_t least = count_in(schema, "minItems", 0);
    const int32_t most = count_in(schema, "maxItems", Grammar::kUnbounded);
    if (least > most || most == 0) return least > most ? Grammar::kNothing : g_.literal("[]");
    const Language item = language_of(schema.value("items", Schema(true)));
    const int32_t listed = std::clamp(static_cast<int32_t>(first.size()), 1, most);
    Language rest =
        g_.repeat(after_comma(item), std::max(least - listed, 0), most == Grammar::kUnbounded ? most : most - listed);
    for (int32_t index = listed - 1; index > 0; --index) {
      rest = g_.sequence(after_comma(language_of(first[index])), rest);
      if (index >= least) rest = g_.optional(rest);
    }
    return enclosed("[", g_.sequence(first.empty() ? item : language_of(first[0]), rest), least == 0, "]");
  }

  Language member(Language key, const Schema& value) {
    const Language body = language_of(value);
    if (body == Grammar::kNothing) return body;
    const Language rule = g_.rule();  // or each object around it would copy the body
    g_.define(rule, body);
    return g_.sequence({key, g_.literal(":"), g_.optional(g_.literal(" ")), rule});
  }

  Language object(Schema& schema) {
    Schema properties = schema.value("properties", Schema::object());
    const Schema others = schema.value("additionalProperties", Schema(true));
    const Schema required = take_list(schema, "required");
    if (!properties.is_object()) fail("the schema's 'properties' must be an object.");
    for (const Schema& name : required) properties.emplace(name.get<std::string>(), Schema(others));
    if (properties.empty()) {
      const Language any = member(string(Schema::object()), others);
      return enclosed("{", g_.sequence(any, g_.repeat(after_comma(any))), true, "}");
    }
    // From the last property backwards: all that may follow, and the ways to start with no comma.
    Language rest = Grammar::kEmptyText;
    std::vector<Language> starts;
    for (const auto& [name, value] : std::views::reverse(properties.get_ref<Schema::object_t&>())) {
      const Language own = member(g_.literal(json_text(Schema(name))), value);
      const bool is_required = std::ranges::count(required, Schema(name)) > 0;
      if (is_required) starts.clear();
      starts.push_back(g_.sequence(own, rest));
      rest = g_.sequence(is_required ? after_comma(own) : g_.optional(after_comma(own)), rest);
    }
    return enclosed("{", g_.either(starts), required.empty(), "}");
  }

  Grammar& g_;
  const Schema& root_;
  Language space_;
  Language character_;
  Language anything_ = Grammar::kNothing;
  std::map<std::string, Language> references_;
  int depth_ = 0;
  int parts_read_ = 0;
};

}  // namespace

Grammar::Language json_schema_language(Grammar& grammar, const OrderedJson& schema) try {
  const Grammar::Language language = SchemaReader(grammar, schema).language_of(schema);
  // This also finds a schema that is only a reference to itself.
  int starts = 0;
  for (const char first : std::string_view(R"({["-0123456789tfn)"))
    starts += grammar.after(language, {&first, 1}) != Grammar::kNothing;
  if (starts == 0) fail("the schema allows no value. Check its bounds and its enums.");
  return language;
} catch (const OrderedJson::exception& error) {
  fail("the schema is malformed: {}.", printable(cause_of(error)));
}

}  // namespace planish
