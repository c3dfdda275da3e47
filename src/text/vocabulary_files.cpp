#include "text/vocabulary_files.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/base64.h"
#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/sentence_piece.h"
#include "text/tokenizer_config.h"
#include "text/unicode.h"

namespace planish {
namespace {

using TokenNames = std::map<std::string, std::string>;

/// What each class of tokenizer is made from. The functions that make them give null if a file is absent.
struct VocabularySource {
  const FindFile& find;
  Spec settings;
  TokenNames named;

  Json token_and_id(const Json& ids, const char* name) const {
    const std::string& token = named.at(name);
    if (!ids.contains(token)) settings[name].reject(fmt::format("is '{}', which the vocabulary lacks", token));
    return Json::array({token, ids[token]});
  }

  Json enclosing(const char* type, const Json& ids) const {
    return {{"type", type}, {"cls", token_and_id(ids, "cls_token")}, {"sep", token_and_id(ids, "sep_token")}};
  }
};

std::vector<std::string> vocabulary_lines(const Path& path) {
  std::string text = read_text_file(path, kMaxJsonBytes);
  require_utf8(text, path.string());
  if (text.find_first_not_of(" \t\n") == std::string::npos)
    fail("{} is empty. It was probably cut short; delete the file and fetch it again.", path.string());
  if (text.ends_with('\n')) text.pop_back();
  if (std::ranges::count(text, '\n') >= kMaxTokenId)
    fail("{} has more than {} lines. Check that it is the right file.", path.string(), kMaxTokenId);
  std::vector<std::string> lines;
  for (const auto line : std::views::split(text, '\n')) {
    std::string& kept = lines.emplace_back(line.begin(), line.end());
    kept.erase(kept.find_last_not_of(" \t") + 1);  // no token of these classes holds a space
  }
  return lines;
}

// This and the next check what they read, since a later error would name a tokenizer.json that the user never had.
Json read_vocabulary_ids(const Path& path) {
  Json ids = read_json(path);
  if (!ids.is_object() || ids.empty())
    fail("{} does not hold an object of tokens and their ids. Repair it or fetch it again.", path.string());
  for (const auto& [token, id] : ids.items())
    if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId)
      fail("{} gives '{}' the id {}, which must be a whole number from 0 to {}. Repair it or fetch it again.",
           path.string(), printable(token), printable(json_text(id)), kMaxTokenId);
  return ids;
}

Json read_vocabulary_merges(const Path& path, const Json& ids) {
  Json merges = Json::array();
  size_t number = 0;
  for (const std::string& line : vocabulary_lines(path)) {
    ++number;
    if (line.empty() || line.starts_with("#version")) continue;
    if (std::ranges::count(line, ' ') != 1)
      fail("line {} of {} is not two tokens with one space between. Repair it or fetch it again.", number,
           path.string());
    const std::string left = line.substr(0, line.find(' '));
    const std::string right = line.substr(left.size() + 1);
    for (const std::string& token : {left, right, left + right})
      if (!ids.contains(token))
        fail("line {} of {} needs the token '{}', which vocab.json lacks. Check that the two files belong together.",
             number, path.string(), printable(token));
    merges.push_back(line);
  }
  return merges;
}

Json bert_tokenizer(const VocabularySource& source) {
  const std::optional<Path> path = source.find("vocab.txt");
  if (!path) return {};
  Json ids = Json::object();
  size_t next = 0;
  for (const std::string& token : vocabulary_lines(*path)) ids[token] = next++;
  const bool lowers = source.settings["do_lower_case"].flag_or(true);
  return {{"normalizer",
           {{"type", "BertNormalizer"},
            {"lowercase", lowers},
            {"strip_accents", source.settings["strip_accents"].flag_or(lowers)},
            {"clean_text", true},
            {"handle_chinese_chars", source.settings["tokenize_chinese_chars"].flag_or(true)}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"post_processor", source.enclosing("BertProcessing", ids)},
          {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}},
          {"model", {{"type", "WordPiece"}, {"unk_token", source.named.at("unk_token")}, {"vocab", std::move(ids)}}}};
}

Json byte_level_tokenizer(const VocabularySource& source) {
  const std::optional<Path> ids_path = source.find("vocab.json");
  const std::optional<Path> merges_path = source.find("merges.txt");
  if (!ids_path || !merges_path) return {};
  Json ids = read_vocabulary_ids(*ids_path);
  Json merges = read_vocabulary_merges(*merges_path, ids);
  return {{"pre_tokenizer",
           {{"type", "ByteLevel"}, {"add_prefix_space", source.settings["add_prefix_space"].flag_or(false)}}},
          {"decoder", {{"type", "ByteLevel"}}},
          {"model", {{"type", "BPE"}, {"vocab", std::move(ids)}, {"merges", std::move(merges)}}}};
}

Json gpt2_tokenizer(const VocabularySource& source) {
  if (source.settings["add_bos_token"].flag_or(false) || source.settings["add_eos_token"].flag_or(false)) return {};
  return byte_level_tokenizer(source);
}

Json roberta_tokenizer(const VocabularySource& source) {
  Json json = byte_level_tokenizer(source);
  if (json.is_null()) return json;
  json["post_processor"] = source.enclosing("RobertaProcessing", json["model"]["vocab"]);
  json["added_tokens"].push_back({{"content", source.named.at("mask_token")}, {"special", true}, {"lstrip", true}});
  return json;
}

std::optional<SentencePieceModel> find_unigram_model(const VocabularySource& source, const char* name) {
  const std::optional<Path> path = source.find(name);
  if (!path) return std::nullopt;
  SentencePieceModel model = SentencePieceModel::parse(read_file(*path, kMaxJsonBytes), path->string());
  if (!model.is_unigram || model.pieces.size() < 3) return std::nullopt;
  return model;
}

/// `ids` receives those of the control pieces.
Json unigram_tokenizer(const SentencePieceModel& model, int unknown, bool marks_start, Json& ids) {
  const Json marker{{"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", marks_start ? "always" : "never"}};
  Json json{{"normalizer", {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(model.character_map)}}},
            {"pre_tokenizer",
             {{"type", "Sequence"}, {"pretokenizers", Json::array({{{"type", "WhitespaceSplit"}}, marker})}}},
            {"decoder", marker},
            {"model", {{"type", "Unigram"}, {"unk_id", unknown}}}};
  Json& pieces = json["model"]["vocab"];
  for (const SentencePieceModel::Entry& piece : model.pieces) {
    if (piece.is_control) {
      ids[piece.text] = pieces.size();
      json["added_tokens"].push_back({{"content", piece.text}, {"special", true}});
    }
    pieces.push_back(Json::array({piece.text, piece.score}));
  }
  return json;
}

Json t5_tokenizer(const VocabularySource& source) {
  std::optional<SentencePieceModel> model = find_unigram_model(source, "spiece.model");
  if (!model) return {};
  constexpr int32_t kMaxExtraIds = 65'536;
  const Spec extra = source.settings["extra_ids"];
  if (!extra.is_null() && extra.index() > kMaxExtraIds) extra.reject(fmt::format("is over {}", kMaxExtraIds));
  for (int32_t left = extra.is_null() ? 100 : extra.index(); left > 0; --left)
    model->pieces.push_back({fmt::format("<extra_id_{}>", left - 1), 0, true});
  Json ids = Json::object();
  Json json = unigram_tokenizer(*model, 2, true, ids);
  const Json end{{"SpecialToken", {{"id", "end"}}}};
  const Json first{{"Sequence", {{"id", "A"}}}};
  const Json second{{"Sequence", {{"id", "B"}}}};
  json["post_processor"] = {{"type", "TemplateProcessing"},
                            {"single", Json::array({first, end})},
                            {"pair", Json::array({first, end, second, end})}};
  json["post_processor"]["special_tokens"]["end"]["ids"].push_back(source.token_and_id(ids, "eos_token")[1]);
  return json;
}

Json xlm_roberta_tokenizer(const VocabularySource& source) {
  std::optional<SentencePieceModel> model = find_unigram_model(source, "sentencepiece.bpe.model");
  if (!model) return {};
  // fairseq's four special tokens take the place of SentencePiece's three.
  auto& pieces = model->pieces;
  pieces.insert(pieces.erase(pieces.begin(), pieces.begin() + 3),
                {{"<s>", 0, true}, {"<pad>", 0, true}, {"</s>", 0, true}, {"<unk>", 0, true}});
  pieces.push_back({"<mask>", 0, true});
  Json ids = Json::object();
  Json json = unigram_tokenizer(*model, 3, source.settings["add_prefix_space"].flag_or(true), ids);
  json["post_processor"] = source.enclosing("RobertaProcessing", ids);
  return json;
}

struct TokenizerClass {
  std::string_view name;
  std::string_view model_type;
  Json (*make)(const VocabularySource&);
  TokenNames defaults;
};

std::vector<TokenizerClass> tokenizer_classes() {
  const TokenNames bert{{"unk_token", "[UNK]"},
                        {"sep_token", "[SEP]"},
                        {"pad_token", "[PAD]"},
                        {"cls_token", "[CLS]"},
                        {"mask_token", "[MASK]"}};
  const TokenNames roberta{{"bos_token", "<s>"},    {"eos_token", "</s>"},  {"unk_token", "<unk>"},
                           {"sep_token", "</s>"},   {"pad_token", "<pad>"}, {"cls_token", "<s>"},
                           {"mask_token", "<mask>"}};
  return {{"BertTokenizer", "bert", bert_tokenizer, bert},
          {"DistilBertTokenizer", "distilbert", bert_tokenizer, bert},
          {"RobertaTokenizer", "roberta", roberta_tokenizer, roberta},
          {"XLMRobertaTokenizer", "xlm-roberta", xlm_roberta_tokenizer, roberta},
          {"GPT2Tokenizer", "gpt2", gpt2_tokenizer, {{"eos_token", "<|endoftext|>"}}},
          {"T5Tokenizer", "t5", t5_tokenizer, {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}}}};
}

Spec find_json_file(const FindFile& find, const char* name) {
  const std::optional<Path> path = find(name);
  return Spec::parse(path ? read_text_file(*path, kMaxJsonBytes) : "", path ? path->string() : name);
}

// New tokens take their ids in the order in which they are listed here.
void list_added_tokens(const VocabularySource& source, const TokenizerConfig& config, Json& list) {
  std::map<std::string, const AddedToken*> configured;
  for (const AddedToken& token : config.added_tokens) configured[token.content] = &token;
  if (!source.settings.has("added_tokens_decoder")) {
    const Spec older = find_json_file(source.find, "added_tokens.json");
    std::map<TokenId, std::string> by_id;
    for (const std::string& token : older.keys()) by_id[older[token].index()] = token;
    for (const auto& [id, token] : by_id) list.push_back({{"content", token}, {"special", configured.contains(token)}});
  }
  for (const auto& [name, token] : source.named)
    if (!configured.contains(token)) list.insert(list.begin(), Json{{"content", token}, {"special", true}});
}

}  // namespace

std::string tokenizer_json_of_vocabulary(const TokenizerFiles& files, const FindFile& find) {
  const Spec settings = Spec::parse(files.tokenizer_config_json, tokenizer_file_name(files, "tokenizer_config.json"));
  const Spec model = find_json_file(find, "config.json");
  std::string name = settings["tokenizer_class"].text_or(model["tokenizer_class"].text_or(""));
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  const std::string model_type = model["model_type"].is_text() ? model["model_type"].text() : "";
  for (const TokenizerClass& known : tokenizer_classes()) {
    if (name.empty() ? model_type != known.model_type : name != known.name) continue;
    const TokenizerConfig config(files, Spec::parse("null", ""));
    VocabularySource source{find, settings, config.named_tokens};
    source.named.insert(known.defaults.begin(), known.defaults.end());
    Json json = known.make(source);
    if (json.is_null()) break;
    list_added_tokens(source, config, json.emplace("added_tokens", Json::array()).first.value());
    return json_text(json);
  }
  return {};
}

}  // namespace planish
