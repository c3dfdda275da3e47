#include "serve/chat_messages.h"

namespace planish::serve {
namespace {

std::string content_of(RequestFields& message) {
  const OrderedJson* content = message.find("content");
  if (!content || !content->is_array()) return message.text("content").value_or("");
  std::string text;
  for (const char* separator = ""; RequestFields & part : message.objects("content")) {
    if (part.required_text("type") != "text") part.refuse("type", "must be text, since this model reads nothing else.");
    text += std::exchange(separator, "\n") + part.required_text("text");
  }
  return text;
}

OrderedJson call_of(RequestFields& call) {
  call.allow_only("type", "function");
  RequestFields function(call.require("function"), call.path_of("function"));
  const std::string arguments = function.required_text("arguments");
  return {{"id", call.text("id").value_or("")},
          {"type", "function"},
          {"function",
           {{"name", function.required_text("name")},
            {"arguments", parse_bounded_json(arguments.empty() ? "{}" : arguments, function.path_of("arguments"))}}}};
}

OrderedJson message_of(RequestFields& fields) {
  const std::string role = fields.required_text("role");
  if (!std::ranges::count(std::array{"system", "developer", "user", "assistant", "tool"}, role))
    fields.refuse("role", "must be system, developer, user, assistant or tool.");
  if (role != "assistant") fields.require("content");
  OrderedJson message = {{"role", role == "developer" ? "system" : role}, {"content", content_of(fields)}};
  for (const char* key : {"name", "tool_call_id", "reasoning_content", "reasoning", "thinking"})
    if (std::optional<std::string> text = fields.text(key)) message[key] = std::move(*text);
  for (RequestFields& call : fields.objects("tool_calls")) message["tool_calls"].push_back(call_of(call));
  // Clients send these back with a reply that they got.
  fields.ignore({"annotations", "parsed"});
  fields.refuse_the_rest();
  return message;
}

}  // namespace

OrderedJson read_chat_messages(RequestFields& request) {
  OrderedJson messages = OrderedJson::array();
  for (RequestFields& fields : request.objects("messages")) messages.push_back(message_of(fields));
  if (messages.empty()) request.refuse("messages", "must hold at least one message.");
  return messages;
}

}  // namespace planish::serve
