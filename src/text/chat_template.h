#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "text/jinja/template.h"
#include "text/tokenizer.h"

namespace planish {

/// A model's chat templates, called with the variables that transformers gives them.
class ChatTemplate {
 public:
  ChatTemplate(std::string origin, const std::map<std::string, std::string>& sources,
               std::map<std::string, std::string> named_tokens);

  bool exists() const { return !templates_.empty(); }
  std::string render(const std::vector<ChatMessage>& messages, const ChatOptions& options) const;

 private:
  struct Parsed {
    std::optional<jinja::Template> program;
    std::string error;
  };

  std::string origin_;
  std::map<std::string, Parsed> templates_;
  std::map<std::string, std::string> named_tokens_;
};

}  // namespace planish
