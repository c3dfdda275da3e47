#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace planish {

using TokenId = int32_t;

/// The contents of a model's tokenizer files. All but the first two may be empty.
struct TokenizerFiles {
  std::string origin;  ///< The folder or file that they came from, for messages.
  std::string tokenizer_json;
  std::string tokenizer_config_json;
  std::string special_tokens_map_json;
  std::string chat_template_jinja;
};

struct EncodedText {
  std::vector<TokenId> ids;
  std::vector<TokenId> type_ids;
  size_t last_text = 0;  ///< Where the tokens of the second text, or of the only one, start.
};

/// In bytes.
struct TextSpan {
  size_t start = 0;
  size_t end = 0;

  bool operator==(const TextSpan&) const = default;
};

struct LocatedTokens {
  std::vector<TokenId> ids;
  /// The whole grapheme clusters that each came from, without white space in front.
  std::vector<TextSpan> spans;
};

/// What a model asks of its texts besides what its tokenizer's files say.
struct TextRules {
  /// Unless 0, the first replaces the files' limit on tokens, and the second caps it.
  int64_t longest = 0;
  int64_t positions = 0;
  std::string prefix;
  bool lowers = false;
};

struct ChatMessage {
  std::string role;
  std::string content;
};

struct ChatOptions {
  bool add_generation_prompt = true;
  /// Empty, or a JSON object of further template variables, such as `tools` or `enable_thinking`. A `messages` entry
  /// takes the place of the messages, for those that need more than a role and a text, such as tool calls.
  std::string variables_json;
};

/// Executes a tokenizer.json as it is written. Copies share their tables, and all methods are thread-safe.
class Tokenizer {
 public:
  /// Keeps no reference to `files`. A faulty chat template fails only when it is used.
  /// The ids stand in where the files name no such token, as GPT-2's do not.
  explicit Tokenizer(const TokenizerFiles& files, std::optional<int64_t> bos = {}, std::optional<int64_t> eos = {});

  /// Throws if the text is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens = true) const;
  /// Without special tokens around them.
  LocatedTokens encode_located(std::string_view text) const;
  /// Puts the special tokens around the ids of one text or two.
  EncodedText join(std::span<const std::vector<TokenId>> texts) const;

  /// For encode_texts() and longest_input().
  void follow(TextRules rules) { rules_ = std::move(rules); }
  /// One text or a pair, with the special tokens around them. To fit in `longest`, the longer text is cut.
  EncodedText encode_texts(std::string_view first, std::optional<std::string_view> second,
                           std::optional<int64_t> longest = {}) const;
  /// The config's model_max_length or the rules' limit, if there is one.
  std::optional<int64_t> longest_input() const;
  /// Always valid UTF-8. Ids without a token are left out.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = false) const;
  /// What the token adds in the middle of a text, which may be part of a character.
  std::string bytes_of(TokenId id, bool skip_special_tokens = false) const;

  /// The highest id plus one.
  int64_t size() const;
  bool has_token(TokenId id) const;
  std::optional<TokenId> find(std::string_view token) const;
  std::optional<TokenId> bos() const;
  std::optional<TokenId> eos() const;
  std::optional<TokenId> mask() const;

  bool has_chat_template() const;
  std::string render_chat(const std::vector<ChatMessage>& messages, const ChatOptions& options = {}) const;
  /// Has the special tokens that the template writes, and no others.
  std::vector<TokenId> encode_chat(const std::vector<ChatMessage>& messages, const ChatOptions& options = {}) const;

 private:
  friend class TextStream;
  struct Parts;
  std::shared_ptr<const Parts> parts_;
  TextRules rules_;
};

}  // namespace planish
