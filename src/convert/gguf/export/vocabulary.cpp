#include "convert/gguf/export/vocabulary.h"

#include "base/progress.h"
#include "convert/gguf/export/text_style.h"
#include "convert/gguf/tokenizer.h"
#include "text/tokenizer_config.h"
#include "text/unicode.h"

namespace planish {
namespace {

std::optional<int64_t> first_id(const std::vector<int64_t>& ids) {
  return ids.empty() ? std::nullopt : std::optional(ids[0]);
}

class VocabularyWriter {
 public:
  VocabularyWriter(const DescribedDecoder& model, const Bundle& source, GgufVocabulary& result)
      : model_(model),
        facts_(source.facts),
        result_(result),
        tokenizer_(
            result.tokenizer.emplace(source.tokenizer, first_id(facts_.start_tokens), first_id(facts_.stop_tokens))),
        json_(TokenizerJson::parse(source.tokenizer.tokenizer_json,
                                   tokenizer_file_name(source.tokenizer, "tokenizer.json"))),
        config_(source.tokenizer, json_.root["added_tokens"]),
        style_(gguf_text_style(model, json_)),
        rows_(model.spec().vocabulary) {}

  void write() {
    list_tokens();
    GgufMetadata& keys = result_.keys;
    keys.add_text("tokenizer.ggml.model", is_byte_level() ? "gpt2" : "llama");
    keys.add_text("tokenizer.ggml.pre", is_byte_level() ? style_.word_splitting : "default");
    keys.add_texts("tokenizer.ggml.tokens", tokens_);
    keys.add_integers("tokenizer.ggml.token_type", types_);
    if (is_byte_level()) {
      add_merges();
    } else {
      keys.add_floats("tokenizer.ggml.scores", scores_of_merges(json_, rows_));
      keys.add_flag("tokenizer.ggml.add_space_prefix", style_.adds_space_prefix);
    }
    add_special_ids();
    add_templates();
    settle_name();
  }

 private:
  bool is_byte_level() const { return !style_.word_splitting.empty(); }
  bool has_row(int64_t id) const { return id >= 0 && id < rows_; }

  std::optional<TokenId> named_id(const char* name) const {
    const auto found = config_.named_tokens.find(name);
    return found == config_.named_tokens.end() ? std::nullopt : tokenizer_.find(found->second);
  }
  std::optional<TokenId> unknown_id() const {
    const Spec name = json_.root["model"]["unk_token"];
    if (is_byte_level()) return std::nullopt;
    return name.is_text() ? tokenizer_.find(name.text()) : named_id("unk_token");
  }

  void list_tokens() {
    tokens_.resize(rows_);
    types_.assign(rows_, kUnusedToken);
    for (TokenId id = 0; id < json_.vocabulary.id_limit(); ++id) {
      const std::optional<std::string_view> token = json_.vocabulary.token(id);
      if (!token) continue;
      if (!has_row(id)) model_.refuse("more tokens than rows in its embedding");
      const bool is_byte = !is_byte_level() && token->size() == 6 && token->starts_with("<0x") && token->ends_with('>');
      tokens_[id] = *token;
      types_[id] = is_byte ? kByteToken : kNormalToken;
    }
    for (const AddedToken& token : config_.added_tokens) {
      const std::optional<TokenId> id = tokenizer_.find(token.content);
      // llama.cpp would neither find nor print the marked spaces of a user's token, such as Gemma's runs of them.
      const bool is_piece =
          !is_byte_level() && !token.special && token.content.find(kGgufSpaceMark) != std::string::npos;
      if (!id || !has_row(*id)) continue;
      tokens_[*id] = token.content;
      types_[*id] = is_piece ? kNormalToken : token.special ? kControlToken : kUserToken;
    }
    if (const std::optional<TokenId> id = unknown_id(); id && has_row(*id)) types_[*id] = kUnknownToken;
    // No two texts may be equal.
    for (int64_t id = 0; id < rows_; ++id) {
      if (types_[id] != kUnusedToken) continue;
      tokens_[id] = fmt::format("[PAD{}]", id);
      while (tokenizer_.find(tokens_[id])) tokens_[id] += '_';
    }
  }

  void add_merges() {
    std::vector<std::string> merges;
    merges.reserve(json_.merges.size() / 2);
    for (size_t index = 0; index < json_.merges.size(); index += 2)
      merges.push_back(fmt::format("{} {}", json_.merges[index], json_.merges[index + 1]));
    if (merges.empty()) merges.emplace_back(kGgufNoMerge);
    result_.keys.add_texts("tokenizer.ggml.merges", merges);
  }

  // The special token that the chat template puts after an answer.
  std::optional<TokenId> end_of_turn() const try {
    constexpr std::string_view kAnswer = "PlanishAnswer";
    if (!tokenizer_.has_chat_template()) return std::nullopt;
    const std::string chat = tokenizer_.render_chat({{"user", "Hi"}, {"assistant", std::string(kAnswer)}}, {false});
    const size_t at = chat.find(kAnswer);
    if (at == std::string::npos) return std::nullopt;
    const std::vector<TokenId> after = tokenizer_.encode(trim_start(chat.substr(at + kAnswer.size())), false);
    if (after.empty() || !has_row(after[0]) || types_[after[0]] != kControlToken) return std::nullopt;
    return after[0];
  } catch (const Error&) {
    return std::nullopt;  // a faulty template fails when it is used
  }

  std::vector<int32_t> stop_ids() const {
    std::vector<int32_t> ids;
    const auto add = [&](std::optional<int64_t> id) {
      if (id && has_row(*id) && !std::ranges::count(ids, *id)) ids.push_back(static_cast<int32_t>(*id));
    };
    add(tokenizer_.eos());
    add(end_of_turn());
    // llama.cpp has three keys for them, so those that it knows by name go last.
    for (const bool is_known : {false, true})
      for (const int64_t id : facts_.stop_tokens)
        if (has_row(id) && ends_a_turn(tokens_[id]) == is_known) add(id);
    return ids;
  }

  void add_id(const char* name, std::optional<TokenId> id) {
    if (id && has_row(*id)) result_.keys.add_count(fmt::format("tokenizer.ggml.{}_token_id", name), *id);
  }

  void add_special_ids() {
    constexpr TokenId kText = -1;
    const std::vector<TokenId> text{kText};
    const std::vector<TokenId> around = tokenizer_.join({&text, 1}).ids;
    const std::vector<int32_t> stops = stop_ids();
    const std::optional<TokenId> end = stops.empty() ? std::nullopt : std::optional(stops[0]);
    const bool adds_start = around.front() != kText;
    const bool adds_end = around.back() != kText;
    if (std::ssize(around) != 1 + adds_start + adds_end || (adds_end && around.back() != end) ||
        (adds_start && !has_row(around.front())))
      model_.refuse("a tokenizer that puts more around a text than one start token and its end token");
    if (adds_start) result_.added_start = tokens_[around.front()];
    result_.keys.add_flag("tokenizer.ggml.add_bos_token", adds_start);
    result_.keys.add_flag("tokenizer.ggml.add_eos_token", adds_end);
    // Without the key, llama.cpp takes some ordinary token.
    add_id("bos", adds_start ? around.front() : tokenizer_.bos() ? tokenizer_.bos() : end);
    add_id("unknown", unknown_id());
    add_id("padding", named_id("pad_token"));
    for (size_t index = 0; const char* name : {"eos", "eot", "eom"})
      if (index < stops.size()) add_id(name, stops[index++]);
    if (stops.size() > 1) result_.keys.add_integers("tokenizer.ggml.eos_token_ids", stops);  // Ollama's
    for (const int32_t id : stops)
      if (types_[id] == kControlToken || types_[id] == kUserToken) result_.stops.push_back(tokens_[id]);
  }

  void add_templates() {
    std::vector<std::string> others;
    for (const auto& [name, source] : config_.chat_templates) {
      if (name != "default") others.push_back(name);
      result_.keys.add_text(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name, source);
    }
    if (!others.empty()) result_.keys.add_texts("tokenizer.chat_templates", others);
  }

  // A name that says Phi-3 makes llama.cpp strip spaces, and fail unless there are Phi-3's four tokens.
  void settle_name() {
    const auto any_added = [&](bool AddedToken::* flag) { return std::ranges::any_of(config_.added_tokens, flag); };
    const auto is_present = [&](const char* token) { return std::ranges::count(tokens_, token) > 0; };
    const bool is_phi3 = any_added(&AddedToken::rstrip) && facts_.architecture == "phi3" &&
                         std::ranges::all_of(std::array{"<unk>", "<s>", "</s>", "<|endoftext|>"}, is_present);
    std::string& name = result_.model_name;
    if (is_phi3 && !names_phi3(name)) name += " (Phi-3)";
    if (!is_phi3 && names_phi3(name)) name = replace_all(name, "3", " 3");
    if (any_added(&AddedToken::lstrip) || (any_added(&AddedToken::rstrip) && !is_phi3))
      warn("GGUF cannot say that a special token swallows the spaces beside it, so those will be tokens too");
  }

  const DescribedDecoder& model_;
  const ModelFacts& facts_;
  GgufVocabulary& result_;
  const Tokenizer& tokenizer_;
  TokenizerJson json_;
  TokenizerConfig config_;
  GgufTextStyle style_;
  int64_t rows_;
  std::vector<std::string> tokens_;
  std::vector<int32_t> types_;
};

}  // namespace

GgufVocabulary gguf_vocabulary(const DescribedDecoder& model, const Bundle& source) {
  GgufVocabulary vocabulary{.model_name = source.facts.source};
  if (source.tokenizer.tokenizer_json.empty())
    vocabulary.keys.add_text("tokenizer.ggml.model", "none");
  else
    VocabularyWriter(model, source, vocabulary).write();
  return vocabulary;
}

}  // namespace planish
