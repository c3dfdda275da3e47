#include <unistd.h>

#include <iostream>

#include "base/error.h"
#include "cli/output.h"
#include "cli/prompt.h"

namespace planish::cli {

void chat_command(const Common& common, const RunArguments& arguments) {
  Model model(arguments.model, {.runtime = common.runtime, .context = arguments.context, .draft = arguments.draft});
  const ModelInfo info = model.info();
  model.tokenize("");  // a tokenizer that cannot be used has the better error
  if (!info.has_chat_template)
    fail("{} has no chat template, so it cannot hold a conversation. Use `planish run` to continue a text.", info.name);
  const bool is_interactive = isatty(STDIN_FILENO) != 0;
  if (is_interactive)
    fmt::print(stderr, "{} on the {}. Ctrl-C stops a reply, /clear starts afresh, /exit or Ctrl-D leaves.\n", info.name,
               hardware_of(info.backend));

  const Conversation opening = conversation_of(arguments.prompt);
  std::vector<Message> messages = opening.messages;
  std::string reply;
  int64_t proposed = 0;
  int64_t accepted = 0;
  GenerateOptions options = arguments.generation;
  options.on_text = [&](std::string_view piece) {
    reply += piece;
    if (!common.json) print(piece);
  };

  for (std::string line;;) {
    if (is_interactive) fmt::print(stderr, "> ");
    errno = 0;
    if (!std::getline(std::cin, line) && errno == EINTR) throw Interrupted("interrupted");
    if (line.ends_with('\r')) line.pop_back();
    if (!std::cin || line == "/exit") break;
    if (line == "/clear") messages = opening.messages;
    if (line == "/clear" || line.empty()) continue;

    messages.push_back({"user", line});
    reply.clear();
    try {
      const Generation result = model.chat(messages, options, opening.variables);
      proposed += result.proposed_tokens;
      accepted += result.accepted_tokens;
      if (result.stop_reason == StopReason::context_full)
        fmt::print(stderr, "\nwarning: the context of {} tokens is full; /clear starts afresh", info.context);
    } catch (const Interrupted&) {
      if (!is_interactive || must_exit) throw;
    } catch (const Error& error) {
      if (!is_interactive) throw;
      fmt::print(stderr, "error: {} /clear starts afresh.\n", error.what());
      messages.pop_back();
      continue;
    }
    messages.push_back({"assistant", reply});
    if (!common.json) print("\n");
  }

  if (!common.json) return;
  OrderedJson transcript = OrderedJson::array();
  for (const Message& message : messages) transcript.push_back({{"role", message.role}, {"content", message.content}});
  print_json({{"messages", transcript}, {"proposed_tokens", proposed}, {"accepted_tokens", accepted}});
}

}  // namespace planish::cli
