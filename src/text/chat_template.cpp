#include "text/chat_template.h"

#include "base/error.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace planish {
namespace {

jinja::Value messages_value(const std::vector<ChatMessage>& messages) {
  std::vector<jinja::Value> values;
  for (const ChatMessage& message : messages) {
    require_utf8(message.role, fmt::format("The role of message {}", values.size() + 1));
    require_utf8(message.content, fmt::format("Message {}", values.size() + 1));
    jinja::Dict fields;
    fields.set("role", message.role);
    fields.set("content", message.content);
    values.emplace_back(std::move(fields));
  }
  return values;
}

// Templates read a message's reasoning under one of two names, and clients send it under one of three.
jinja::Value with_reasoning_aliases(const jinja::Value& message) {
  if (!message.is_dict()) fail("Each chat message must be a JSON object with a role and its content.");
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const jinja::Value* reasoning = message.dict().find(name);
    if (reasoning == nullptr || reasoning->is_none()) continue;
    jinja::Dict fields;
    fields.set("thinking", *reasoning);
    for (const auto& [key, value] : message.dict()) fields.set(key, value);
    fields.set("reasoning_content", *reasoning);
    return fields;
  }
  return message;
}

void add_user_variables(std::string_view json, bool has_messages, jinja::Dict& variables) {
  const jinja::Value given = jinja::from_json(json, "The text of the template variables");
  if (!given.is_dict()) fail(R"(The template variables must be a JSON object, such as {{"enable_thinking": false}}.)");
  for (const auto& [name, value] : given.dict()) variables.set(name, value);

  const jinja::Value* messages = given.dict().find("messages");
  if (messages == nullptr) return;
  if (has_messages)
    fail<UsageError>("The template variables hold messages, which would replace the prompt. Give one or the other.");
  if (!messages->is_list()) fail("The chat messages must be a JSON list of objects with a role and its content.");
  std::vector<jinja::Value> aliased;
  for (const jinja::Value& message : messages->list()) aliased.push_back(with_reasoning_aliases(message));
  variables.set("messages", std::move(aliased));
}

}  // namespace

ChatTemplate::ChatTemplate(std::string origin, const std::map<std::string, std::string>& sources,
                           std::map<std::string, std::string> named_tokens)
    : origin_(std::move(origin)), named_tokens_(std::move(named_tokens)) {
  for (const auto& [name, source] : sources) {
    if (source.empty()) continue;
    Parsed& parsed = templates_[name];
    try {
      parsed.program.emplace(source);
    } catch (const Error& error) {
      parsed.error = error.what();
    }
  }
}

std::string ChatTemplate::render(const std::vector<ChatMessage>& messages, const ChatOptions& options) const {
  if (!exists()) fail("{} has no chat template. Give it plain text, or use a model that was trained to chat.", origin_);

  jinja::Dict variables;
  for (const auto& [name, token] : named_tokens_) variables.set(name, token);
  variables.set("messages", messages_value(messages));
  variables.set("tools", nullptr);
  variables.set("documents", nullptr);
  variables.set("add_generation_prompt", options.add_generation_prompt);
  if (!options.variables_json.empty()) add_user_variables(options.variables_json, !messages.empty(), variables);

  const bool for_tools = !variables.find("tools")->is_none() && templates_.contains("tool_use");
  const auto chosen = templates_.find(for_tools ? "tool_use" : "default");
  if (chosen == templates_.end())
    fail("{} has no chat template named 'default'. Save the one that you want as chat_template.jinja.", origin_);
  const Parsed& parsed = chosen->second;
  if (!parsed.program)
    fail("The chat template of {} is not Jinja that planish can read: {}. Repair it, or give the model plain text.",
         origin_, parsed.error);
  try {
    return parsed.program->render(variables);
  } catch (const Error& error) {
    fail("The chat template of {} failed on these messages: {}", origin_, error.what());
  }
}

}  // namespace planish
