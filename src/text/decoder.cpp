#include "text/decoder.h"

#include <charconv>
#include <optional>
#include <utility>

#include "text/pattern.h"
#include "text/pre_tokenizer.h"
#include "text/unicode.h"

namespace planish {
namespace {

using TokenTexts = std::vector<std::string>;

/// `rewrite(token, is_first)` needs nothing from later tokens.
template <class Rewrite>
DecodingStep each_token(Rewrite rewrite) {
  return [rewrite = std::move(rewrite), first = true](TokenTexts& tokens, Hold /*hold*/) mutable {
    for (std::string& token : tokens) token = rewrite(token, std::exchange(first, false));
  };
}

/// Turns the parts of a fused token into one, for a step that must see all of it.
struct GatherParts {
  std::string whole;

  void operator()(TokenTexts& parts, Hold hold) {
    for (const std::string& part : parts) whole += part;
    parts.clear();
    if (hold != Hold::uncertain) parts.push_back(std::exchange(whole, {}));
  }
};

struct DecodeByteLevel {
  std::string bytes;

  void operator()(TokenTexts& tokens, Hold hold) {
    for (const std::string& token : tokens) bytes += unspell_bytes(token);
    std::string text;
    std::string_view rest = bytes;
    while (!rest.empty()) {
      const Utf8Prefix next = utf8_prefix(rest);
      if (next.kind == Utf8Prefix::incomplete && hold != Hold::nothing) break;
      text += next.kind == Utf8Prefix::character ? rest.substr(0, next.length) : kReplacementCharacter;
      rest.remove_prefix(next.length);
    }
    bytes.erase(0, bytes.size() - rest.size());
    tokens.assign(1, text);
  }
};

/// A run of <0xHH> tokens becomes text only if all of it is valid; otherwise each byte becomes U+FFFD.
class DecodeByteFallback {
 public:
  void operator()(TokenTexts& tokens, Hold hold) {
    for (std::string& token : std::exchange(tokens, {})) {
      if (const std::optional<char> byte = fallback_byte(token)) {
        add(*byte, tokens);
      } else {
        end_run(tokens);
        tokens.push_back(std::move(token));
      }
    }
    if (hold == Hold::nothing) end_run(tokens);
    if (hold == Hold::incomplete) {
      release_valid(tokens);
      spoilt_ = false;
    }
  }

 private:
  void add(char byte, TokenTexts& out) {
    run_ += byte;
    const Utf8Prefix::Kind last = utf8_prefix(std::string_view(run_).substr(valid_)).kind;
    if (last == Utf8Prefix::character) valid_ = run_.size();
    if (last == Utf8Prefix::invalid) spoilt_ = true;
    if (spoilt_) replace_run(out);
  }

  void end_run(TokenTexts& out) {
    if (valid_ < run_.size()) replace_run(out);
    release_valid(out);
    spoilt_ = false;
  }

  void release_valid(TokenTexts& out) {
    if (valid_ > 0) out.push_back(run_.substr(0, valid_));
    run_.erase(0, std::exchange(valid_, 0));
  }

  void replace_run(TokenTexts& out) {
    out.insert(out.end(), run_.size(), std::string(kReplacementCharacter));
    run_.clear();
    valid_ = 0;
  }

  std::string run_;
  size_t valid_ = 0;
  bool spoilt_ = false;
};

/// Takes up to `leading` and `trailing` copies of a character off one token, which may come in parts.
struct StripEnds {
  std::string character;
  int32_t leading;
  int32_t trailing;
  std::string held;

  std::string next(std::string_view part) {
    for (; leading > 0 && part.starts_with(character); --leading) part.remove_prefix(character.size());
    if (!part.empty()) leading = 0;
    std::string text = std::exchange(held, {}).append(part);
    std::string_view kept = text;
    for (int32_t count = 0; count < trailing && kept.ends_with(character); ++count)
      kept.remove_suffix(character.size());
    held = text.substr(kept.size());
    text.resize(kept.size());
    return text;
  }
};

DecodingStep strip_step(const Spec& spec, bool fused) {
  StripEnds strip{spec["content"].character(), spec["start"].index(), spec["stop"].index()};
  if (fused) return each_token([strip](std::string_view part, bool /*first*/) mutable { return strip.next(part); });
  return each_token([strip](std::string_view token, bool /*first*/) { return StripEnds(strip).next(token); });
}

/// An end-of-word suffix becomes a space, except in the last token.
struct DecodeSuffix {
  std::string suffix;
  std::string held;

  void operator()(TokenTexts& tokens, Hold hold) {
    for (std::string& token : tokens) {
      const size_t certain = std::min(token.find(suffix), token.size());
      const std::string earlier = std::exchange(held, token.substr(certain));
      token = replace_all(earlier, suffix, " ") + token.substr(0, certain);
    }
    if (hold == Hold::nothing) tokens.push_back(replace_all(std::exchange(held, {}), suffix, ""));
  }
};

DecodingStep metaspace_step(const Spec& spec) {
  return each_token([metaspace = Metaspace(spec)](std::string_view token, bool first) {
    const bool dropped = first && metaspace.prepend != Metaspace::Prepend::never;
    return replace_all(token, metaspace.replacement, dropped ? "" : " ");
  });
}

DecodingStep word_piece_step(const Spec& spec) {
  const bool cleanup = spec["cleanup"].flag_or(true);
  return each_token([prefix = spec["prefix"].text(), cleanup](const std::string& token, bool first) {
    std::string text = first ? token : token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    if (!cleanup) return text;
    static constexpr std::pair<std::string_view, std::string_view> kTidied[] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    for (const auto& [from, to] : kTidied) text = replace_all(text, from, to);
    return text;
  });
}

DecodingStep whole_token_step(const Spec& spec) {
  const std::string type = spec.type();
  if (type == "ByteLevel") return DecodeByteLevel();
  if (type == "ByteFallback") return DecodeByteFallback();
  if (type == "Metaspace") return metaspace_step(spec);
  if (type == "WordPiece") return word_piece_step(spec);
  if (type != "BPEDecoder") spec.unsupported(type);
  if (spec["suffix"].text().empty()) spec.unsupported("an empty suffix");
  return DecodeSuffix{spec["suffix"].text()};
}

}  // namespace

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

TextDecoder::TextDecoder(const Spec& spec) {
  if (spec.is_null())
    steps_.push_back(each_token([](const std::string& token, bool first) { return first ? token : " " + token; }));

  // Once tokens are fused, what passes between the steps are the parts of a single token.
  bool fused = false;
  for (const Spec& step : spec.steps("decoders")) {
    const std::string type = step.type();
    if (type == "Strip") {
      steps_.push_back(strip_step(step, fused));
    } else if (type == "Replace") {
      const Regex pattern = Regex::from(step["pattern"]);
      if (fused && !pattern.is_one_character()) steps_.emplace_back(GatherParts());
      steps_.push_back(each_token([pattern, content = step["content"].text()](std::string_view token, bool /*first*/) {
        return pattern.replace(token, content);
      }));
    } else if (type != "Fuse") {
      if (fused) steps_.emplace_back(GatherParts());
      steps_.push_back(whole_token_step(step));
    }
    fused = fused || type == "Fuse" || type == "ByteLevel";
  }
}

std::string TextDecoder::push(std::string_view token) {
  tokens_.emplace_back(token);
  return release(Hold::uncertain);
}

std::string TextDecoder::release(Hold hold) {
  for (const DecodingStep& step : steps_) step(tokens_, hold);
  std::string text;
  for (const std::string& token : tokens_) text += token;
  tokens_.clear();
  return text;
}

}  // namespace planish
