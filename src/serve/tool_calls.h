#pragma once

#include "base/json.h"
#include "grammar/grammar.h"
#include "text/tokenizer.h"

namespace planish::serve {

struct Tool {
  std::string name;
  OrderedJson parameters;
  bool is_strict = false;
};

struct ToolCall {
  std::string name;
  std::string arguments;  ///< A JSON object's text.
};

struct ParsedReply {
  std::string content;
  std::vector<ToolCall> calls;
};

/// How a model writes a call: a JSON object with a name and arguments, between two markers.
class ToolFormat {
 public:
  /// Learns it by showing the chat template a call. Throws if that ignores tools, or writes calls in another way.
  explicit ToolFormat(const Tokenizer& tokenizer);

  /// Those of its markers. They add no text, and so are in no language below.
  const std::vector<TokenId>& special_tokens() const { return special_tokens_; }
  /// One call or, if they `may_be_many`, several.
  Grammar::Language calls_language(Grammar& grammar, std::span<const Tool> tools, bool may_be_many) const;
  /// Any text in which whatever begins as a call goes on as `calls`.
  Grammar::Language text_or(Grammar& grammar, Grammar::Language calls) const;

  /// How much of a growing reply is surely content, given that `known` bytes are.
  size_t content_length(std::string_view text, size_t known) const;
  /// What is no call of one of `tools` is content.
  ParsedReply parse(std::string_view text, std::span<const Tool> tools) const;

 private:
  std::optional<ToolCall> take_call(std::string_view& text, std::span<const Tool> tools) const;
  std::string_view after_markers(std::string_view text) const;

  // Without special tokens, as a reply's text is.
  std::string opening_;
  std::string closing_;
  std::string arguments_key_ = "arguments";
  /// What calls start with.
  std::string trigger_;
  std::vector<TokenId> special_tokens_;
};

}  // namespace planish::serve
