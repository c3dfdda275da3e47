#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace planish {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

/// How a run of bytes starts: with a character, with one that is cut short, or with bytes that cannot be one.
struct Utf8Prefix {
  enum Kind { character, incomplete, invalid } kind;
  size_t length;
};
Utf8Prefix utf8_prefix(std::string_view bytes);
/// The number of leading bytes that are whole, valid characters.
size_t valid_utf8_length(std::string_view bytes);
/// Throws an Error that names `what` and the offset of the first bad byte.
void require_utf8(std::string_view bytes, std::string_view what);

// The rest takes valid UTF-8.

/// Each removes a character from `text`, which must have one, and returns it.
std::string_view take_first_character(std::string_view& text);
std::string_view take_last_character(std::string_view& text);
/// The same for a grapheme cluster: what a reader takes for one character.
std::string_view take_first_cluster(std::string_view& text);
char32_t code_point(std::string_view character);
void append_utf8(std::string& text, char32_t code);

/// Unicode's White_Space.
bool is_white_space(char32_t code);
/// What `\w` matches in Unicode's regular expressions.
bool is_word_character(char32_t code);
bool is_mark(char32_t code);
bool is_nonspacing_mark(char32_t code);
/// A control or format character, or one for private use.
bool is_unprintable(char32_t code);
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

/// Character by character, without regard to context.
std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);

enum class NormalForm { nfc, nfd, nfkc, nfkd };
std::string normalize_unicode(std::string_view text, NormalForm form);

/// Byte-level tokenizers spell each byte as one printable character.
std::string spell_bytes(std::string_view bytes);
/// The inverse. A token with any other character stands for itself.
std::string unspell_bytes(std::string_view token);

/// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace planish
