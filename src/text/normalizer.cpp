#include "text/normalizer.h"

#include "text/pattern.h"
#include "text/unicode.h"

namespace planish {
namespace {

std::string without_marks(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = take_first_character(text);
    if (!is_mark(code_point(character))) result += character;
  }
  return result;
}

std::function<std::string(std::string_view)> make_rewrite(const Spec& spec) {
  const auto to_form = [](NormalForm form) {
    return [form](std::string_view text) { return normalize_unicode(text, form); };
  };
  const std::string type = spec.type();
  if (type == "NFC") return to_form(NormalForm::nfc);
  if (type == "NFD") return to_form(NormalForm::nfd);
  if (type == "NFKC") return to_form(NormalForm::nfkc);
  if (type == "NFKD") return to_form(NormalForm::nfkd);
  if (type == "Lowercase") return to_lower;
  if (type == "StripAccents") return without_marks;
  if (type == "ByteLevel") return spell_bytes;
  if (type == "Prepend")
    return [prefix = spec["prepend"].text()](std::string_view text) { return prefix + std::string(text); };
  if (type == "Replace") {
    return [pattern = Regex::from(spec["pattern"]), content = spec["content"].text()](std::string_view text) {
      return pattern.replace(text, content);
    };
  }
  spec.unsupported(type);
}

}  // namespace

Normalizer::Normalizer(const Spec& spec) {
  for (const Spec& step : spec.steps("normalizers")) {
    if (step.type() == "Strip") {
      const bool left = step["strip_left"].flag_or(true);
      const bool right = step["strip_right"].flag_or(true);
      steps_.emplace_back([left, right](Piece piece, std::string& /*storage*/) {
        if (right) piece.text = trim_end(piece.text);
        return left ? piece.slice(piece.text.size() - trim_start(piece.text).size(), piece.text.size()) : piece;
      });
    } else {
      steps_.emplace_back([rewrite = make_rewrite(step)](Piece piece, std::string& storage) {
        storage = rewrite(piece.text);
        return Piece{storage, piece.starts_input};
      });
    }
  }
}

Piece Normalizer::apply(Piece piece, std::string& storage) const {
  for (const auto& step : steps_)
    if (!piece.text.empty()) piece = step(piece, storage);
  return piece;
}

}  // namespace planish
