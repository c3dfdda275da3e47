#include "text/pre_tokenizer.h"

#include "text/pattern.h"
#include "text/unicode.h"

namespace planish {
namespace {

constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kPunctuationCharacter = R"([!-/:-@\[-`{-~\p{P}])";

/// What becomes of the text that a pattern matches.
enum class Delimiter { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Delimiter parse_delimiter(const Spec& spec) {
  const std::string name = spec.text_or("Isolated");
  if (name == "Removed") return Delimiter::removed;
  if (name == "Isolated") return Delimiter::isolated;
  if (name == "MergedWithPrevious") return Delimiter::merged_with_previous;
  if (name == "MergedWithNext") return Delimiter::merged_with_next;
  if (name == "Contiguous") return Delimiter::contiguous;
  spec.unsupported(name);
}

bool stay_joined(Delimiter delimiter, bool left_matched, bool right_matched) {
  return (delimiter == Delimiter::merged_with_previous && !left_matched && right_matched) ||
         (delimiter == Delimiter::merged_with_next && left_matched && !right_matched) ||
         (delimiter == Delimiter::contiguous && left_matched == right_matched);
}

PreTokenizer::Step split_step(Regex pattern, Delimiter delimiter, bool invert = false) {
  return [pattern = std::move(pattern), delimiter, invert](Piece piece, const PieceSink& sink) {
    // The text is a series of matches and gaps. The word so far is [start, end).
    size_t start = 0;
    size_t end = 0;
    bool last_matched = false;
    const auto extend = [&](size_t to, bool matched) {
      if (!stay_joined(delimiter, last_matched, matched)) {
        sink(piece.slice(start, end));
        start = matched && delimiter == Delimiter::removed ? to : end;
      }
      end = to;
      last_matched = matched;
    };
    pattern.for_each_match(piece.text, [&](size_t match_start, size_t match_end) {
      if (match_start > end) extend(match_start, invert);
      extend(match_end, !invert);
    });
    if (end < piece.text.size()) extend(piece.text.size(), invert);
    sink(piece.slice(start, end));
  };
}

void add_byte_level_steps(const Spec& spec, std::vector<PreTokenizer::Step>& steps) {
  if (spec["add_prefix_space"].flag_or(true)) {
    steps.emplace_back([](Piece piece, const PieceSink& sink) {
      sink(piece.text.starts_with(' ') ? piece : PieceStorage().prefixed(piece, " "));
    });
  }
  if (spec["use_regex"].flag_or(true)) steps.push_back(split_step(Regex::regex(kByteLevelWords), Delimiter::isolated));
  steps.emplace_back([](Piece piece, const PieceSink& sink) { sink(PieceStorage().rewritten(piece, spell_bytes)); });
}

void add_metaspace_steps(const Spec& spec, std::vector<PreTokenizer::Step>& steps) {
  const Metaspace metaspace(spec);
  steps.emplace_back([metaspace](Piece piece, const PieceSink& sink) {
    PieceStorage storage;
    piece =
        storage.rewritten(piece, [&](std::string_view text) { return replace_all(text, " ", metaspace.replacement); });
    const bool wanted = metaspace.prepend == Metaspace::Prepend::always ||
                        (metaspace.prepend == Metaspace::Prepend::first && piece.starts_input);
    sink(wanted && !piece.text.starts_with(metaspace.replacement) ? storage.prefixed(piece, metaspace.replacement)
                                                                  : piece);
  });
  if (spec["split"].flag_or(true))
    steps.push_back(split_step(Regex::fixed(metaspace.replacement), Delimiter::merged_with_next));
}

PreTokenizer::Step make_split_step(const Spec& spec) {
  const std::string type = spec.type();
  if (type == "Split")
    return split_step(Regex::from(spec["pattern"]), parse_delimiter(spec["behavior"]), spec["invert"].flag_or(false));
  if (type == "Digits") {
    const bool individual = spec["individual_digits"].flag_or(false);
    return split_step(Regex::regex(R"(\p{N})"), individual ? Delimiter::isolated : Delimiter::contiguous);
  }
  if (type == "Punctuation") return split_step(Regex::regex(kPunctuationCharacter), parse_delimiter(spec["behavior"]));
  if (type == "WhitespaceSplit") return split_step(Regex::regex(R"(\s+)"), Delimiter::removed);
  if (type == "Whitespace")
    return split_step(Regex::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), Delimiter::removed, true);
  if (type == "CharDelimiterSplit") return split_step(Regex::fixed(spec["delimiter"].character()), Delimiter::removed);
  spec.unsupported(type);
}

}  // namespace

PreTokenizer::PreTokenizer(const Spec& spec) {
  for (const Spec& step : spec.steps("pretokenizers")) {
    if (step.type() == "ByteLevel") {
      add_byte_level_steps(step, steps_);
    } else if (step.type() == "Metaspace") {
      add_metaspace_steps(step, steps_);
    } else if (step.type() == "BertPreTokenizer") {
      steps_.push_back(split_step(Regex::regex(R"(\s+)"), Delimiter::removed));
      steps_.push_back(split_step(Regex::regex(kPunctuationCharacter), Delimiter::isolated));
    } else {
      steps_.push_back(make_split_step(step));
    }
  }
}

void PreTokenizer::split_from(size_t step, Piece piece, const PieceSink& word) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) return word(piece);
  const auto next = [&](Piece part) { split_from(step + 1, part, word); };
  steps_[step](piece, std::cref(next));
}

Metaspace::Metaspace(const Spec& spec) : replacement(spec["replacement"].character()) {
  const std::string scheme =
      spec["prepend_scheme"].text_or(spec["add_prefix_space"].flag_or(true) ? "always" : "never");
  if (scheme == "first") {
    prepend = Prepend::first;
  } else if (scheme == "never") {
    prepend = Prepend::never;
  } else if (scheme != "always") {
    spec["prepend_scheme"].unsupported(scheme);
  }
}

}  // namespace planish
