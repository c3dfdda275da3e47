#include "cli/prompt.h"

#include "base/error.h"
#include "base/json.h"
#include "base/json_extent.h"

namespace planish::cli {
namespace {

constexpr uint64_t kMaxPromptBytes = 256'000'000;

// Templates print objects, so the order of keys matters.
OrderedJson parse_in_order(const std::string& text, const std::string& origin) {
  parse_json(text, origin);
  if (!json_extent(text, {.depth = kMaxJsonDepth, .keys_in_object = kMostKeysInOrder}))
    fail("{} has an object of more than {} keys. Check that it is the right one.", origin, kMostKeysInOrder);
  return OrderedJson::parse(text);
}

}  // namespace

std::string prompt_text(const PromptArguments& arguments) {
  if (arguments.text) return *arguments.text;
  return (arguments.keeps_bytes ? read_file : read_text_file)(arguments.file, kMaxPromptBytes);
}

Conversation conversation_of(const PromptArguments& arguments) {
  Conversation conversation{.variables = arguments.template_variables};
  if (arguments.messages_file.empty()) {
    if (arguments.system) conversation.messages.push_back({"system", *arguments.system});
    if (arguments.is_given()) conversation.messages.push_back({"user", prompt_text(arguments)});
    return conversation;
  }
  // Messages from a file may hold more than a role and a text, so they reach the template whole.
  OrderedJson messages = parse_in_order(read_file(arguments.messages_file, kMaxPromptBytes), arguments.messages_file);
  if (!messages.is_array() ||
      !std::ranges::all_of(messages, [](const OrderedJson& message) { return message.contains("role"); }))
    fail(R"({} is not a list of messages. It must be like [{{"role": "user", "content": "Hello"}}].)",
         arguments.messages_file);
  for (size_t number = 1; const OrderedJson& message : messages) {
    // A template would print "None". An assistant's turn may hold only calls of tools.
    if (message["role"] != "assistant" && (!message.contains("content") || message["content"].is_null()))
      fail(R"(message {} of {} has no "content". Give it one, or remove it.)", number, arguments.messages_file);
    ++number;
  }
  if (arguments.system)
    messages.insert(messages.begin(), OrderedJson{{"role", "system"}, {"content", *arguments.system}});
  OrderedJson variables =
      parse_in_order(conversation.variables.empty() ? "{}" : conversation.variables, "--template-variables");
  if (!variables.is_object()) fail<UsageError>("--template-variables must be a JSON object.");
  variables["messages"] = std::move(messages);
  conversation.variables = json_text(variables);
  return conversation;
}

std::vector<int32_t> conversation_ids(const Model& model, const Conversation& conversation,
                                      const PromptArguments& arguments) {
  try {
    return model.tokenize_chat(conversation.messages, conversation.variables);
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    if (arguments.messages_file.empty()) throw;
    fail("cannot use {}: {}", arguments.messages_file, error.what());
  }
}

}  // namespace planish::cli
