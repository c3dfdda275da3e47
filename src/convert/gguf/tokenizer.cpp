#include "convert/gguf/tokenizer.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/error.h"
#include "base/json.h"
#include "base/plain_text.h"
#include "base/progress.h"
#include "base/strings.h"
#include "convert/gguf/word_splitting.h"
#include "text/unicode.h"

namespace planish {
namespace {

// Real pieces have at most a few dozen bytes, and finding a piece's merges takes the square of that.
constexpr size_t kMaxPieceBytes = 256;

// A large vocabulary is written as text, since a tree of it would take many times the memory.
class JsonItems {
 public:
  void add_entry(std::string_view key, size_t number) {
    append_string(text_.empty() ? "" : ",", key);
    text_.append(":").append(std::to_string(number));
  }
  void add_pair(std::string_view left, std::string_view right) {
    append_string(text_.empty() ? "[" : ",[", left);
    append_string(",", right);
    text_ += ']';
  }
  const std::string& text() const { return text_; }

 private:
  void append_string(std::string_view before, std::string_view text) {
    const auto needs_escape = [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
    text_ += before;
    if (std::ranges::any_of(text, needs_escape) || valid_utf8_length(text) < text.size())
      text_ += json_text(Json(text));
    else
      text_.append(1, '"').append(text).append(1, '"');
  }

  std::string text_;
};

class TokenizerTranslator {
 public:
  explicit TokenizerTranslator(const GgufFile& file) : file_(file), tokens_(file.at("tokenizer.ggml.tokens").texts()) {}

  GgufTokenizer translate(const std::string& kind) {
    for (const char* key : {"remove_extra_whitespaces", "normalizer.nfc", "normalizer.lowercase"})
      if (flag(key, false)) value(key).refuse("is set, and planish cannot honour it. Use the model's checkpoint");
    if (kind == "gpt2")
      describe_byte_level();
    else if (kind == "llama")
      describe_sentencepiece();
    else
      value("model").refuse(
          fmt::format("is '{}', and planish knows gpt2 and llama. Use the model's checkpoint", printable(kind)));
    adds_start_ = flag("add_bos_token", adds_start_);
    add_special_tokens();
    describe_post_processor();

    JsonItems vocabulary;
    for (size_t id = 0; id < tokens_.size(); ++id) vocabulary.add_entry(token(id), id);
    const auto opened = [](const Json& object) { return json_text(object).substr(1); };
    result_.files.tokenizer_json = fmt::format(R"({{"model":{{"vocab":{{{}}},"merges":[{}],{},{})", vocabulary.text(),
                                               merges_.text(), opened(model_), opened(root_));
    result_.files.tokenizer_config_json = json_text(settings());
    return std::move(result_);
  }

 private:
  const GgufValue& value(const std::string& key) const { return file_.at("tokenizer.ggml." + key); }
  bool flag(const std::string& key, bool fallback) const {
    return file_.number("tokenizer.ggml." + key, fallback) != 0;
  }
  std::string token(size_t id) const {
    return tokens_[id].empty() ? fmt::format("[EMPTY_{}]", id) : std::string(tokens_[id]);
  }

  std::vector<double> for_each_token(const std::string& key) const {
    if (!file_.find("tokenizer.ggml." + key)) return std::vector<double>(tokens_.size());
    std::vector<double> numbers = value(key).numbers();
    if (numbers.size() < tokens_.size() || std::ranges::any_of(numbers, [](double x) { return std::isnan(x); }))
      value(key).refuse("lacks a number for some token. Convert the model again");
    return numbers;
  }

  std::optional<int64_t> special(const std::string& name) const {
    const double usual = usual_ids_.contains(name) ? usual_ids_.at(name) : -1;
    const double id = file_.number(fmt::format("tokenizer.ggml.{}_token_id", name), usual);
    if (id >= 0 && id < static_cast<double>(tokens_.size())) return static_cast<int64_t>(id);
    return std::nullopt;
  }

  void describe_byte_level() {
    const std::string name = file_.text("tokenizer.ggml.pre", "");
    if (name.empty())
      warn(file_.name() + " does not say how its text is cut into words, so its tokens may be poor. Convert it again.");
    const WordSplitting* splitting = find_word_splitting(name.empty() ? "default" : name);
    if (!splitting)
      value("pre").refuse(
          fmt::format("is '{}', which planish does not know. Use the model's checkpoint", printable(name)));
    const Json bytes{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
    Json steps = splitting->steps();
    steps.push_back(bytes);
    root_["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
    root_["decoder"] = bytes;
    model_["ignore_merges"] = adds_start_ = splitting->like_llama3;
    for (const std::string_view merge : value("merges").texts()) {
      if (merge == kGgufNoMerge) continue;
      const size_t space = merge.find(' ', 1);
      if (space == std::string_view::npos) value("merges").refuse("holds what is no pair. Convert the model again");
      merges_.add_pair(merge.substr(0, space), merge.substr(space + 1));
    }
  }

  void describe_sentencepiece() {
    usual_ids_ = {{"unknown", 0}, {"bos", 1}, {"eos", 2}};
    adds_start_ = true;
    const auto replace = [](const char* from, const char* to) {
      return Json{{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
    };
    Json normalizers = Json::array({replace(" ", kGgufSpaceMark)});
    Json decoders = Json::array({replace(kGgufSpaceMark, " "), Json{{"type", "ByteFallback"}}, Json{{"type", "Fuse"}}});
    // Ollama's converter leaves the key out, and no Gemma has the prefix.
    if (flag("add_space_prefix", !file_.text("general.architecture", "").starts_with("gemma"))) {
      normalizers.push_back({{"type", "Prepend"}, {"prepend", kGgufSpaceMark}});
      decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
    }
    root_["normalizer"] = {{"type", "Sequence"}, {"normalizers", normalizers}};
    root_["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
    model_["byte_fallback"] = true;
    if (const std::optional<int64_t> id = special("unknown")) model_["unk_token"] = token(*id);
    add_merges_by_score();
  }

  // Any two pieces that make a third may merge, the best-scored first. Among equals, such as runs of spaces,
  // SentencePiece takes the leftmost pair, which is the one whose left piece has grown already.
  void add_merges_by_score() {
    struct Pair {
      double cost;
      int64_t minus_left_bytes;
      size_t id;
      auto operator<=>(const Pair&) const = default;
    };
    const std::vector<double> scores = for_each_token("scores");
    const std::unordered_set<std::string_view> pieces(tokens_.begin(), tokens_.end());
    std::vector<Pair> pairs;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const std::string_view piece = tokens_[id];
      for (int64_t cut = 1; cut < std::ssize(piece) && piece.size() <= kMaxPieceBytes; ++cut)
        if (!is_continuation_byte(piece[cut]) && pieces.contains(piece.substr(0, cut)) &&
            pieces.contains(piece.substr(cut)))
          pairs.push_back({-scores[id], -cut, id});
    }
    std::ranges::sort(pairs);
    for (const Pair& pair : pairs)
      merges_.add_pair(tokens_[pair.id].substr(0, -pair.minus_left_bytes),
                       tokens_[pair.id].substr(-pair.minus_left_bytes));
  }

  void add_special_tokens() {
    const bool is_phi3 = names_phi3(file_.text("general.name", ""));
    if (const std::optional<int64_t> id = special("bos")) result_.start_tokens.push_back(*id);
    for (const char* name : {"eos", "eot", "eom"})
      if (const std::optional<int64_t> id = special(name)) result_.stop_tokens.push_back(*id);
    if (const GgufValue* ends = file_.find("tokenizer.ggml.eos_token_ids"))  // Ollama's
      for (const double id : ends->numbers())
        if (id >= 0 && id < static_cast<double>(tokens_.size()))
          result_.stop_tokens.push_back(static_cast<int64_t>(id));
    const std::unordered_set<int64_t> stated(result_.stop_tokens.begin(), result_.stop_tokens.end());
    const std::vector<double> types = for_each_token("token_type");
    Json& added = root_["added_tokens"] = Json::array();
    for (int64_t id = 0; id < std::ssize(tokens_); ++id) {
      const std::string_view text = tokens_[id];
      const bool is_control = types[id] == kControlToken || types[id] == kUnknownToken || ends_a_turn(text);
      if (!is_control && types[id] != kUserToken) continue;
      if (ends_a_turn(text) && !stated.contains(id)) result_.stop_tokens.push_back(id);
      const bool strips = is_phi3 && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
      added.push_back({{"id", id},
                       {"content", token(id)},
                       {"special", is_control},
                       {"normalized", false},
                       {"single_word", false},
                       {"lstrip", false},
                       {"rstrip", strips}});
    }
  }

  void describe_post_processor() {
    Json named = Json::object();
    const auto layout = [&](std::initializer_list<const char*> texts) {
      Json items = Json::array();
      const auto add = [&](const char* name) {
        const std::optional<int64_t> id = special(name);
        if (!id)
          fail("{} asks for a {} token in every text, but names none. Convert the model again.", file_.name(), name);
        named[name] = {{"id", name}, {"ids", Json::array({*id})}, {"tokens", Json::array({token(*id)})}};
        items.push_back({{"SpecialToken", {{"id", name}, {"type_id", 0}}}});
      };
      for (const char* text : texts) {
        if (adds_start_) add("bos");
        items.push_back({{"Sequence", {{"id", text}, {"type_id", 0}}}});
        if (flag("add_eos_token", false)) add("eos");
      }
      return items;
    };
    root_["post_processor"] = {{"type", "TemplateProcessing"}, {"single", layout({"A"})}, {"pair", layout({"A", "B"})}};
    root_["post_processor"]["special_tokens"] = named;
  }

  Json settings() const {
    Json settings = Json::object();
    for (const auto& [name, key] : {std::pair{"bos", "bos_token"}, {"eos", "eos_token"}})
      if (const std::optional<int64_t> id = special(name)) settings[key] = token(*id);
    if (const GgufValue* source = file_.find("tokenizer.chat_template"))
      settings["chat_template"]["default"] = source->text();
    if (const GgufValue* source = file_.find("tokenizer.chat_template.tool_use"))
      settings["chat_template"]["tool_use"] = source->text();
    return settings;
  }

  const GgufFile& file_;
  std::vector<std::string_view> tokens_;
  std::map<std::string, double> usual_ids_;
  Json root_{{"version", "1.0"}};
  Json model_{{"type", "BPE"}};
  JsonItems merges_;
  bool adds_start_ = false;
  GgufTokenizer result_;
};

}  // namespace

bool ends_a_turn(std::string_view token) {
  constexpr std::array<std::string_view, 8> kEnds{"<|eot_id|>",    "<|eom_id|>",    "<|im_end|>",      "<|end|>",
                                                  "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<EOT>"};
  return std::ranges::count(kEnds, token) > 0;
}

bool names_phi3(std::string_view model) {
  const std::string name = lower_case(model);
  return name.find("phi-3") != std::string::npos || name.find("phi3") != std::string::npos;
}

GgufTokenizer read_gguf_tokenizer(const GgufFile& file) {
  const std::string kind = file.text("tokenizer.ggml.model", "none");
  GgufTokenizer tokenizer =
      kind == "none" || kind == "no_vocab" ? GgufTokenizer{} : TokenizerTranslator(file).translate(kind);
  tokenizer.files.origin = file.name();
  return tokenizer;
}

}  // namespace planish
