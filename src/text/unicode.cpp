#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/plain_text.h"

namespace planish {
namespace {

constexpr char32_t kFirstStandIn = 0x100;
constexpr int kStandInCount = 68;

struct ByteAlphabet {
  std::array<char32_t, 256> code_of_byte{};
  std::array<int, kFirstStandIn + kStandInCount> byte_of_code{};
};

// Visible Latin-1 characters stand for themselves; the other bytes take U+0100 onwards, in order.
constexpr ByteAlphabet kByteAlphabet = [] {
  ByteAlphabet alphabet;
  alphabet.byte_of_code.fill(-1);
  char32_t stand_in = kFirstStandIn;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.code_of_byte[byte] = visible ? byte : stand_in++;
    alphabet.byte_of_code[alphabet.code_of_byte[byte]] = byte;
  }
  return alphabet;
}();

bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_map would do this, but its ordering of marks takes quadratic time.
void append_normalized(std::string& result, std::string_view text, NormalForm form) {
  const bool compatible = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::vector<utf8proc_int32_t> codes;
  while (!text.empty()) {
    std::array<utf8proc_int32_t, 32> parts{};  // U+FDFA has the most, 18
    const auto count =
        utf8proc_decompose_char(code_point(take_first_character(text)), parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto end = std::find_if(marks, codes.end(), [](auto code) { return combining_class(code) == 0; });
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = std::find_if(end, codes.end(), combining_class);
  }
  const bool composes = form == NormalForm::nfc || form == NormalForm::nfkc;
  const auto compose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  for (auto start = codes.begin(); start != codes.end();) {
    // U+11A7 composes with nothing, but utf8proc 2.8 loses it after a Hangul syllable.
    const auto end = std::find(start + 1, codes.end(), 0x11A7);
    const auto count = composes ? utf8proc_normalize_utf32(&*start, end - start, compose) : end - start;
    std::for_each_n(start, count, [&](auto code) { append_utf8(result, code); });
    start = end;
  }
}

}  // namespace

Utf8Prefix utf8_prefix(std::string_view bytes) {
  const uint8_t lead = bytes.front();
  if (lead < 0x80) return {Utf8Prefix::character, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Prefix::invalid, 1};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t at = 1; at < length; ++at, low = 0x80, high = 0xBF) {
    if (at == bytes.size()) return {Utf8Prefix::incomplete, at};
    const uint8_t byte = bytes[at];
    if (byte < low || byte > high) return {Utf8Prefix::invalid, at};
  }
  return {Utf8Prefix::character, length};
}

size_t valid_utf8_length(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    const Utf8Prefix next = utf8_prefix(bytes.substr(length));
    if (next.kind != Utf8Prefix::character) break;
    length += next.length;
  }
  return length;
}

void require_utf8(std::string_view bytes, std::string_view what) {
  const size_t offset = valid_utf8_length(bytes);
  if (offset < bytes.size())
    fail("{} is not valid UTF-8: byte 0x{:02X} at offset {}. Convert it to UTF-8, for example with iconv.", what,
         static_cast<uint8_t>(bytes[offset]), offset);
}

std::string_view take_first_character(std::string_view& text) {
  size_t length = 1;
  while (length < text.size() && is_continuation_byte(text[length])) ++length;
  const std::string_view character = text.substr(0, length);
  text.remove_prefix(length);
  return character;
}

std::string_view take_last_character(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation_byte(text[start])) --start;
  const std::string_view character = text.substr(start);
  text.remove_suffix(character.size());
  return character;
}

char32_t code_point(std::string_view character) {
  if (character.size() == 1) return static_cast<uint8_t>(character[0]);
  char32_t code = character[0] & (0x7F >> character.size());
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3F);
  return code;
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<char, 4> bytes{};
  text.append(bytes.data(), utf8proc_encode_char(code, reinterpret_cast<utf8proc_uint8_t*>(bytes.data())));
}

std::string_view take_first_cluster(std::string_view& text) {
  std::string_view rest = text;
  char32_t last = code_point(take_first_character(rest));
  utf8proc_int32_t state = 0;
  for (std::string_view ahead = rest; !ahead.empty(); rest = ahead) {
    const char32_t next = code_point(take_first_character(ahead));
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    last = next;
  }
  const std::string_view cluster = text.substr(0, text.size() - rest.size());
  text = rest;
  return cluster;
}

bool is_white_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const utf8proc_category_t category = utf8proc_category(code);
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const bool joiner = code == 0x200C || code == 0x200D;
  const bool enclosed_letter = (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
                               (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         joiner || enclosed_letter;
}

bool is_mark(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

bool is_nonspacing_mark(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_MN; }

bool is_unprintable(char32_t code) { return utf8proc_category(code) >= UTF8PROC_CATEGORY_CC; }

std::string_view trim_start(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(code_point(take_first_character(rest)));)
    text = rest;
  return text;
}

std::string_view trim_end(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(code_point(take_last_character(rest)));)
    text = rest;
  return text;
}

std::string to_lower(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const char32_t code = code_point(take_first_character(text));
    append_utf8(result, utf8proc_tolower(code));
    if (code == U'İ') append_utf8(result, 0x307);  // keeps its dot
  }
  return result;
}

std::string to_upper(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const char32_t code = code_point(take_first_character(text));
    // Letters such as ß have no capital of their own, and fold to several that do.
    std::array<utf8proc_int32_t, 4> parts{};
    auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
    if (count == 1 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU) {
      count = 1;
      parts[0] = code;
    }
    for (int part = 0; part < count; ++part) append_utf8(result, utf8proc_toupper(parts[part]));
  }
  return result;
}

std::string normalize_unicode(std::string_view text, NormalForm form) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    // ASCII never changes, except that its last character may combine with what follows.
    const auto other = std::ranges::find_if_not(text, is_ascii);
    if (other == text.end()) return result.append(text);
    const size_t start = std::max<ptrdiff_t>(other - text.begin() - 1, 0);
    const size_t end = std::find_if(other, text.end(), is_ascii) - text.begin();
    result.append(text.substr(0, start));
    append_normalized(result, text.substr(start, end - start), form);
    text.remove_prefix(end);
  }
  return result;
}

std::string spell_bytes(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes) append_utf8(token, kByteAlphabet.code_of_byte[static_cast<uint8_t>(byte)]);
  return token;
}

std::string unspell_bytes(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const char32_t code = code_point(take_first_character(rest));
    if (code >= kByteAlphabet.byte_of_code.size() || kByteAlphabet.byte_of_code[code] < 0) return std::string(token);
    bytes.push_back(static_cast<char>(kByteAlphabet.byte_of_code[code]));
  }
  return bytes;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace planish
