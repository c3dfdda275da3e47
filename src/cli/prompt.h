#pragma once

#include "cli/commands.h"

namespace planish::cli {

/// The text of -p or -f.
std::string prompt_text(const PromptArguments& arguments);

struct Conversation {
  std::vector<Message> messages;
  std::string variables;
};

/// The system message, if any, and then the messages file or the text as a user's turn.
Conversation conversation_of(const PromptArguments& arguments);

}  // namespace planish::cli
