#include "convert/gguf/export/text_style.h"

#include "base/json.h"
#include "base/progress.h"
#include "base/strings.h"
#include "convert/gguf/tokenizer.h"
#include "convert/gguf/word_splitting.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/unicode.h"

namespace planish {
namespace {

// Every known way of cutting text cuts this in another way. It is in Unicode's composed form.
constexpr std::string_view kSplittingProbe =
    "Hello,  world!\n\n It's 1234567 o'clock; WE'LL see: they've I'M don't x1y22 333 4444 3.14 (a)[b]{c} HTTPServer "
    "camelCase snake_case a-b \t tab\r\n\r\n    indent...\n/path/to//x;\n/ $+<=>^~|` a$b `c` #!?\n\n café привет "
    "中文123字 한국어 ﬁ ２½ नमस्ते 🙂🙂 «q» \u00a0end   ";

std::vector<std::string> probe_words(const PreTokenizer& steps, Piece text) {
  std::vector<std::string> words;
  steps.split(text, [&](Piece word) { words.emplace_back(word.text); });
  return words;
}

std::string word_splitting_of(const DescribedDecoder& model, const TokenizerJson& tokenizer,
                              const std::vector<std::string>& words) {
  const bool keeps_whole_words = tokenizer.root["model"]["ignore_merges"].flag_or(false);
  const WordSplitting* best = nullptr;
  for (const WordSplitting& known : word_splittings()) {
    const Json steps{{"type", "Sequence"}, {"pretokenizers", known.steps()}};
    const PreTokenizer theirs(Spec(std::make_shared<const Json>(steps), "planish"));
    const bool fits = std::ranges::equal(probe_words(theirs, {kSplittingProbe, true}), words, {}, spell_bytes);
    if (fits && (!best || known.like_llama3 == keeps_whole_words)) best = &known;
  }
  if (!best) model.refuse("a tokenizer that normalizes text or cuts it into words in a way that llama.cpp lacks");
  if (best->like_llama3 != keeps_whole_words)
    warn("GGUF cannot hold this tokenizer's ignore_merges, so a few words may get other tokens");
  return std::string(best->names[0]);
}

// No probe meets all that a step may change, so these go by name.
void check_normalizers(const DescribedDecoder& model, const Spec& normalizer) {
  for (const Spec& step : normalizer.steps("normalizers")) {
    const std::string type = step.type();
    if (type == "NFC")
      warn("llama.cpp does not compose Unicode, so a letter with a separate accent gets other tokens there");
    else if (type != "Prepend" && (type != "Replace" || step["pattern"]["String"].text_or("") != " "))
      model.refuse(fmt::format("a tokenizer with a {} step, which llama.cpp lacks", printable(type)));
  }
}

bool is_run_of_spaces(std::string_view token) { return replace_all(token, kGgufSpaceMark, "").empty(); }

bool merges_across_words(const StringList& merges) {
  for (size_t right = 1; right < merges.size(); right += 2)
    if (merges[right].starts_with(kGgufSpaceMark)) return true;
  return false;
}

}  // namespace

GgufTextStyle gguf_text_style(const DescribedDecoder& model, const TokenizerJson& tokenizer) {
  const Spec& root = tokenizer.root;
  const Spec settings = root["model"];
  if (const std::string type = settings["type"].text_or(settings.has("merges") ? "BPE" : "untyped"); type != "BPE")
    model.refuse(fmt::format("a {} tokenizer, where GGUF's language models have BPE", type));
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"})
    if (!settings[key].text_or("").empty()) model.refuse(fmt::format("a tokenizer with a {}", key));

  check_normalizers(model, root["normalizer"]);
  PieceStorage storage;
  const Piece normalized = Normalizer(root["normalizer"]).apply({kSplittingProbe, true}, storage);
  const std::vector<std::string> words = probe_words(PreTokenizer(root["pre_tokenizer"]), normalized);
  const auto spells_bytes = [](const Spec& step) { return step.type() == "ByteLevel"; };
  if (std::ranges::any_of(root["pre_tokenizer"].steps("pretokenizers"), spells_bytes))
    return {word_splitting_of(model, tokenizer, words)};

  std::string whole;
  for (const std::string& word : words) whole += word;
  const std::string marked = replace_all(kSplittingProbe, " ", kGgufSpaceMark);
  const auto starts_a_word = [](const std::string& word) { return word.starts_with(kGgufSpaceMark); };
  const bool marks_spaces = whole == marked || whole == kGgufSpaceMark + marked;
  const bool cuts_matter = words.size() > 1 && (!std::all_of(words.begin() + 1, words.end(), starts_a_word) ||
                                                merges_across_words(tokenizer.merges));
  if (!marks_spaces || cuts_matter) model.refuse("a tokenizer that is neither byte-level nor as SentencePiece's");
  for (int byte = 0; byte < 256; ++byte)
    if (!tokenizer.vocabulary.find(fmt::format("<0x{:02X}>", byte)) &&
        (byte >= 0x80 || !tokenizer.vocabulary.find(std::string(1, static_cast<char>(byte)))))
      model.refuse("a tokenizer without a token for each byte, which llama.cpp needs");
  const auto is_metaspace = [](const Spec& step) { return step.type() == "Metaspace"; };
  if (whole != marked && std::ranges::any_of(root["pre_tokenizer"].steps("pretokenizers"), is_metaspace))
    warn("llama.cpp puts a space at the start and after every special token, and this tokenizer leaves some out");
  return {.adds_space_prefix = whole != marked};
}

// A token ranks as its first merge. SentencePiece often gives all runs of spaces one score, and their merges are then
// mingled.
std::vector<float> scores_of_merges(const TokenizerJson& tokenizer, int64_t count) {
  constexpr float kUnmerged = -1e9F;
  std::vector<float> scores(count, kUnmerged);
  std::vector<TokenId> runs;
  bool runs_are_mingled = false;
  float next_score = 0;
  std::string token;
  for (size_t index = 0; index < tokenizer.merges.size(); index += 2) {
    token.assign(tokenizer.merges[index]).append(tokenizer.merges[index + 1]);
    const TokenId id = tokenizer.vocabulary.find(token).value_or(kMaxTokenId);
    if (id >= count) continue;
    const bool is_new = scores[id] == kUnmerged;
    if (is_new) scores[id] = next_score--;
    if (!is_run_of_spaces(token)) continue;
    runs_are_mingled |= !is_new && id != runs.back();
    runs.push_back(id);
  }
  if (runs_are_mingled)
    for (const TokenId id : runs) scores[id] = scores[runs[0]];
  return scores;
}

}  // namespace planish
