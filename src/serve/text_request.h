#pragma once

#include "serve/completion.h"
#include "serve/request_fields.h"
#include "serve/tool_calls.h"

namespace planish::serve {

/// A request to /v1/chat/completions or /v1/completions.
struct TextRequest {
  struct Prompt {
    std::vector<TokenId> ids;
    std::string text;  ///< Only for /v1/completions.
  };

  bool is_chat() const { return settings->is_reply; }

  std::shared_ptr<CompletionSettings> settings = std::make_shared<CompletionSettings>();
  std::vector<Prompt> prompts;
  /// For each prompt.
  int64_t choices = 1;
  int64_t truncated_tokens = 0;
  bool streams = false;
  bool streams_usage = false;
  bool echoes = false;
  /// Those that the model may call, and how it does.
  std::vector<Tool> tools;
  const ToolFormat* tool_format = nullptr;
};

TextRequest read_completion_request(RequestFields& fields, const Lexicon& lexicon, int64_t context);
TextRequest read_chat_request(RequestFields& fields, const Lexicon& lexicon, int64_t context);

/// A string, a list of token ids, or a list of at most `most` of either. Each is a string or a list of valid ids.
std::vector<const OrderedJson*> read_texts(RequestFields& fields, const std::string& key, size_t most,
                                           int64_t vocabulary);

[[noreturn]] void refuse_length(const std::string& key, int64_t tokens, int64_t context);

}  // namespace planish::serve
