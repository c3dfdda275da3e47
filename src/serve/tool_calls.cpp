#include "serve/tool_calls.h"

#include <ranges>

#include "base/strings.h"
#include "grammar/json_schema.h"
#include "serve/request_fields.h"
#include "text/unicode.h"

namespace planish::serve {
namespace {

constexpr std::string_view kNameKey = R"({"name")";

std::string_view without_space(std::string_view text) { return trim_start(trim_end(text)); }

// A question to a model that has one tool, and perhaps its `reply`.
std::string rendered_probe(const Tokenizer& tokenizer, const char* reply) {
  const std::string variables = fmt::format(
      R"({{"messages": [{{"role": "user", "content": "Hello"}}{}], "tools": [{{"type": "function", "function": {{
      "name": "probe_tool", "description": "Probes", "parameters": {{"type": "object", "properties": {{
      "key": {{"type": "string", "description": "A key"}}}}, "required": ["key"]}}}}}}]}})",
      reply);
  return tokenizer.render_chat({}, {.add_generation_prompt = !*reply, .variables_json = variables});
}

// What the template writes for a call in the place of a text. Empty if it writes none.
std::string spelled_call(const Tokenizer& tokenizer) {
  const std::string with_text = rendered_probe(tokenizer, R"(, {"role": "assistant", "content": "probe_text"})");
  const std::string with_call = rendered_probe(tokenizer, R"(, {"role": "assistant", "content": "", "tool_calls": [{
      "id": "abcdefghi", "type": "function", "function": {"name": "probe_tool", "arguments": {"key": "probe_value"}}}]})");
  const size_t place = with_text.find("probe_text");
  if (place == std::string::npos || with_call.find("probe_value") == std::string::npos) return "";
  const std::string_view before = std::string_view(with_text).substr(0, place);
  const std::string_view after = std::string_view(with_text).substr(place + std::size("probe_text") - 1);
  auto start = std::ranges::mismatch(with_call, before).in1;
  // The two may part inside a tag, as <think> and <tool_call> do.
  const std::string_view common(with_call.begin(), start);
  if (const size_t tag = common.find_last_of("<>[] \n");
      tag != std::string::npos && (common[tag] == '<' || common[tag] == '['))
    start = with_call.begin() + static_cast<ptrdiff_t>(tag);
  const auto end = std::mismatch(with_call.rbegin(), std::reverse_iterator(start), after.rbegin(), after.rend()).first;
  return {start, end.base()};
}

std::optional<OrderedJson> take_object(std::string_view& text) try {
  const size_t end = text.starts_with('{') ? bounded_json_extent(text) : std::string_view::npos;
  if (end == std::string_view::npos) return std::nullopt;
  OrderedJson object = parse_bounded_json(text.substr(0, end), "a call");
  text.remove_prefix(end);
  return object;
} catch (const Error&) {
  return std::nullopt;
}

Grammar::Language arguments_language(Grammar& grammar, const Tool& tool) {
  OrderedJson schema = tool.parameters;
  if (!schema.contains("type")) schema["type"] = "object";
  try {
    return json_schema_language(grammar, schema);
  } catch (const Error& error) {
    if (tool.is_strict) fail("the tool '{}' is strict, but {}", printable(tool.name), error.what());
    return json_schema_language(grammar, {{"type", "object"}});
  }
}

}  // namespace

ToolFormat::ToolFormat(const Tokenizer& tokenizer) {
  const std::string prompt = rendered_probe(tokenizer, "");
  if (prompt.find("probe_tool") == std::string::npos)
    fail(
        "this model's chat template does not show it tools. Leave them out, or serve a model that was trained for "
        "them.");
  const auto as_in_reply = [&](std::string_view text) {
    const std::vector<TokenId> ids = tokenizer.encode(text, false);
    std::ranges::copy_if(ids, std::back_inserter(special_tokens_),
                         [&](TokenId id) { return tokenizer.bytes_of(id, true).empty(); });
    return tokenizer.decode(ids, true);
  };
  if (const std::string call = spelled_call(tokenizer); !call.empty()) {
    const size_t start = std::min(call.find('{'), call.size());
    std::string_view rest = std::string_view(call).substr(start);
    const std::optional<OrderedJson> object = take_object(rest);
    if (!object || object->value("name", OrderedJson()) != "probe_tool" || call.find("probe_tool") < start)
      fail("this model's chat template writes tool calls in a form other than JSON, which planish cannot read back.");
    if (object->contains("parameters")) arguments_key_ = "parameters";
    opening_ = trim_start(as_in_reply(call.substr(0, start)));
    closing_ = trim_end(as_in_reply(rest));
  } else if (prompt.find("<tool_call>") != std::string::npos) {
    opening_ = trim_start(as_in_reply("<tool_call>\n"));
    closing_ = trim_end(as_in_reply("\n</tool_call>"));
  }
  const bool is_telling = std::ranges::any_of(opening_, [](unsigned char byte) { return std::isalpha(byte); });
  trigger_ = is_telling ? std::string(trim_end(opening_)) : opening_ + std::string(kNameKey);
}

Grammar::Language ToolFormat::calls_language(Grammar& g, std::span<const Tool> tools, bool may_be_many) const {
  std::vector<Grammar::Language> choices;
  for (const Tool& tool : tools)
    choices.push_back(g.literal(fmt::format(R"({}: {}, "{}": )", kNameKey, json_text(Json(tool.name)), arguments_key_),
                                arguments_language(g, tool)));
  const Grammar::Language call = g.literal(opening_, g.sequence(g.either(choices), g.literal("}" + closing_)));
  return may_be_many ? g.sequence(call, g.repeat(g.literal("\n", call))) : call;
}

Grammar::Language ToolFormat::text_or(Grammar& g, Grammar::Language calls) const {
  // One rule for each length of the trigger's start that the text may end with.
  std::vector<Grammar::Language> states(trigger_.size());
  std::ranges::generate(states, [&] { return g.rule(true); });
  states.push_back(g.after(calls, trigger_));
  for (size_t length = 0; length < trigger_.size(); ++length) {
    std::vector<Grammar::Bytes> leads_to(states.size());
    for (int byte = 0; byte < 256; ++byte) {
      std::string seen = trigger_.substr(0, length) + static_cast<char>(byte);
      while (!trigger_.starts_with(seen)) seen.erase(0, 1);
      leads_to[seen.size()].set(byte);
    }
    std::vector<Grammar::Language> choices(states.size());
    for (size_t next = 0; next < states.size(); ++next)
      choices[next] = g.sequence(g.one_of(leads_to[next]), states[next]);
    g.define(states[length], g.either(choices));
  }
  return states[0];
}

size_t ToolFormat::content_length(std::string_view text, size_t known) const {
  size_t end = known;
  while (!trigger_.starts_with(text.substr(end, trigger_.size()))) ++end;
  return known + trim_end(text.substr(known, end - known)).size();
}

std::string_view ToolFormat::after_markers(std::string_view text) const {
  for (size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    text = trim_start(text);
    for (const std::string_view marker : {without_space(closing_), without_space(opening_), {","}, {";"}})
      if (text.starts_with(marker)) text.remove_prefix(marker.size());
  }
  return text;
}

std::optional<ToolCall> ToolFormat::take_call(std::string_view& text, std::span<const Tool> tools) const {
  std::string_view rest = after_markers(text);
  const std::optional<OrderedJson> object = take_object(rest);
  if (!object) return std::nullopt;
  const OrderedJson name = object->value("name", OrderedJson());
  const OrderedJson arguments = object->value("arguments", object->value("parameters", OrderedJson::object()));
  if (!name.is_string() || !std::ranges::count(tools, name.get<std::string>(), &Tool::name) || !arguments.is_object())
    return std::nullopt;
  text = rest;
  return ToolCall{name.get<std::string>(), json_text(arguments)};
}

ParsedReply ToolFormat::parse(std::string_view text, std::span<const Tool> tools) const {
  constexpr int kMostFalseStarts = 64;
  ParsedReply reply;
  size_t copied = 0;
  size_t at = text.find(trigger_);
  for (int misses = 0; at != std::string_view::npos && misses < kMostFalseStarts;) {
    std::string_view rest = text.substr(at);
    const size_t before = reply.calls.size();
    while (std::optional<ToolCall> call = take_call(rest, tools)) reply.calls.push_back(std::move(*call));
    if (reply.calls.size() == before) {
      ++misses;
      at = text.find(trigger_, at + 1);
      continue;
    }
    reply.content += trim_end(text.substr(copied, at - copied));
    rest = trim_start(rest);
    if (rest.starts_with(without_space(closing_))) rest.remove_prefix(without_space(closing_).size());
    copied = text.size() - rest.size();
    at = text.find(trigger_, copied);
  }
  reply.content += reply.calls.empty() ? text : trim_end(text.substr(copied));
  return reply;
}

}  // namespace planish::serve
