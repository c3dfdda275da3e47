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
/// Its tokens, through the model's template. An error names the messages file, if there is one.
std::vector<int32_t> conversation_ids(const Model& model, const Conversation& conversation,
                                      const PromptArguments& arguments);

}  // namespace planish::cli
