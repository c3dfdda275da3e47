#include "text/normalizer.h"

#include <algorithm>
#include <utility>

#include "text/character_map.h"
#include "text/pattern.h"
#include "text/unicode.h"

namespace planish {
namespace {

std::string without(bool (*is_unwanted)(char32_t), std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = take_first_character(text);
    if (!is_unwanted(code_point(character))) result += character;
  }
  return result;
}

// The blocks that the tokenizers library takes for Chinese. It starts extension E 256 characters late.
bool is_chinese(char32_t code) {
  static constexpr std::pair<char32_t, char32_t> kBlocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(kBlocks, [&](const auto& block) { return code >= block.first && code <= block.second; });
}

class BertNormalizer {
 public:
  explicit BertNormalizer(const Spec& spec)
      : cleans_(spec["clean_text"].flag_or(true)),
        spaces_chinese_(spec["handle_chinese_chars"].flag_or(true)),
        lowers_(spec["lowercase"].flag_or(true)),
        strips_accents_(spec["strip_accents"].flag_or(lowers_)) {}

  std::string operator()(std::string_view text) const {
    std::string result;
    while (!text.empty()) {
      const std::string_view character = take_first_character(text);
      const char32_t code = code_point(character);
      const bool is_layout = code == '\t' || code == '\n' || code == '\r';
      if (cleans_ && !is_layout && (is_unprintable(code) || character == kReplacementCharacter)) continue;
      const std::string_view margin = spaces_chinese_ && is_chinese(code) ? " " : "";
      result.append(margin).append(cleans_ && is_white_space(code) ? " " : character).append(margin);
    }
    if (strips_accents_) result = without(is_nonspacing_mark, normalize_unicode(result, NormalForm::nfd));
    return lowers_ ? to_lower(result) : result;
  }

 private:
  bool cleans_;
  bool spaces_chinese_;
  bool lowers_;
  bool strips_accents_;
};

Piece with_replacements(Piece piece, const Regex& pattern, std::string_view content, PieceStorage& storage) {
  std::vector<TextSpan> origins;
  if (piece.origins) {
    size_t done = 0;
    pattern.for_each_match(piece.text, [&](size_t start, size_t end) {
      origins.insert(origins.end(), piece.origins + std::exchange(done, end), piece.origins + start);
      const size_t place = start == 0 ? piece.origins[0].start : piece.origins[start - 1].end;
      origins.insert(origins.end(), content.size(),
                     start < end ? piece.slice(start, end).origin() : TextSpan{place, place});
    });
    origins.insert(origins.end(), piece.origins + done, piece.origins + piece.text.size());
  }
  return storage.hold(piece, pattern.replace(piece.text, content), std::move(origins));
}

TextRewrite make_rewrite(const Spec& spec) {
  const auto to_form = [](NormalForm form) {
    return [form](std::string_view text) { return normalize_unicode(text, form); };
  };
  const std::string type = spec.type();
  if (type == "NFC") return to_form(NormalForm::nfc);
  if (type == "NFD") return to_form(NormalForm::nfd);
  if (type == "NFKC") return to_form(NormalForm::nfkc);
  if (type == "NFKD") return to_form(NormalForm::nfkd);
  if (type == "Lowercase") return to_lower;
  if (type == "StripAccents") return [](std::string_view text) { return without(is_mark, text); };
  if (type == "BertNormalizer") return BertNormalizer(spec);
  if (type == "Precompiled") return CharacterMap(spec["precompiled_charsmap"]);
  if (type == "ByteLevel") return spell_bytes;
  spec.unsupported(type);
}

}  // namespace

Normalizer::Normalizer(const Spec& spec) {
  for (const Spec& step : spec.steps("normalizers")) {
    if (step.type() == "Strip") {
      const bool left = step["strip_left"].flag_or(true);
      const bool right = step["strip_right"].flag_or(true);
      steps_.emplace_back([left, right](Piece piece, PieceStorage& /*storage*/) {
        if (right) piece.text = trim_end(piece.text);
        return left ? piece.slice(piece.text.size() - trim_start(piece.text).size(), piece.text.size()) : piece;
      });
    } else if (step.type() == "Prepend") {
      steps_.emplace_back([prefix = step["prepend"].text()](Piece piece, PieceStorage& storage) {
        return storage.prefixed(piece, prefix);
      });
    } else if (step.type() == "Replace") {
      steps_.emplace_back(
          [pattern = Regex::from(step["pattern"]), content = step["content"].text()](
              Piece piece, PieceStorage& storage) { return with_replacements(piece, pattern, content, storage); });
    } else {
      steps_.emplace_back([rewrite = make_rewrite(step)](Piece piece, PieceStorage& storage) {
        return storage.rewritten(piece, rewrite);
      });
    }
  }
}

Piece Normalizer::apply(Piece piece, PieceStorage& storage) const {
  for (const auto& step : steps_)
    if (!piece.text.empty()) piece = step(piece, storage);
  return piece;
}

}  // namespace planish
