#pragma once

#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace planish {

/// Jinja to put before a chat template, for a Modelfile's SYSTEM and MESSAGE lines.
std::string ollama_preamble(const std::string& system, const std::vector<ChatMessage>& examples);

/// A chat template that gives the text that Ollama makes with its Go template. Throws if that is malformed.
std::string ollama_chat_template(std::string_view go_source, bool adds_start_token);

}  // namespace planish
