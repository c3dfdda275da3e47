#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"
#include "text/oniguruma.h"
#include "text/unicode.h"

namespace planish {
namespace {

// A repeated group takes stack for each repetition. Only what is used becomes resident.
constexpr size_t kLargeJitStack = size_t{256} << 20;

// One search may rightly go back over the whole text a few times; more means that the expression runs away.
uint32_t backtracking_limit(size_t bytes) {
  return std::min<uint64_t>(10'000'000 + 64 * uint64_t{bytes}, std::numeric_limits<uint32_t>::max());
}

template <class T>
using Pcre2Pointer = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Pcre2Pointer<T> owned_by_pcre2(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string pcre2_message(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

}  // namespace

struct Regex::Compiled {
  Pcre2Pointer<pcre2_code> code;
};

Regex Regex::fixed(std::string text) {
  if (text.empty()) return regex("");
  Regex pattern;
  pattern.fixed_ = std::move(text);
  return pattern;
}

Regex Regex::regex(std::string_view source) {
  const std::string translated = oniguruma_to_pcre2(source);
  const auto context = owned_by_pcre2(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, context.get());
  if (code == nullptr) fail("{}", pcre2_message(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, pcre2_match interprets.
  Regex pattern;
  pattern.compiled_ = std::make_shared<Compiled>(Compiled{owned_by_pcre2(code, pcre2_code_free)});
  return pattern;
}

Regex Regex::from(const Spec& spec) {
  const bool is_regex = spec.has("Regex");
  std::string text = spec[is_regex ? "Regex" : "String"].text();
  if (text.size() > kMaxBytes) spec.reject(fmt::format("is longer than {} bytes", kMaxBytes));
  try {
    return is_regex ? regex(text) : fixed(std::move(text));
  } catch (const Error& error) {
    spec.reject(fmt::format("is a regular expression that planish cannot run: {}", error.what()));
  }
}

void Regex::for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& found) const {
  if (text.empty()) return;
  if (!compiled_) {
    for (size_t at = text.find(fixed_); at != std::string_view::npos; at = text.find(fixed_, at + fixed_.size()))
      found(at, at + fixed_.size());
    return;
  }

  const auto match = owned_by_pcre2(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = owned_by_pcre2(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  Pcre2Pointer<pcre2_jit_stack> stack(nullptr, pcre2_jit_stack_free);
  pcre2_set_match_limit(context.get(), backtracking_limit(text.size()));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());

  size_t last_end = std::string_view::npos;
  for (size_t from = 0; from <= text.size();) {
    // Otherwise each search would check the rest of the text again.
    const int status = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status == PCRE2_ERROR_JIT_STACKLIMIT && !stack) {
      stack = owned_by_pcre2(pcre2_jit_stack_create(1 << 20, kLargeJitStack, nullptr), pcre2_jit_stack_free);
      pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
      continue;
    }
    if (status < 0)
      fail("The tokenizer's regular expression gave up on this text ({}). Pass the text in shorter parts.",
           pcre2_message(status));
    if (bounds[0] == bounds[1] && bounds[1] == last_end) {
      // An empty match does not count where the last one ended.
      from += from < text.size() ? utf8_prefix(text.substr(from)).length : 1;
      continue;
    }
    from = last_end = bounds[1];
    found(bounds[0], bounds[1]);
  }
}

std::string Regex::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  size_t copied = 0;
  for_each_match(text, [&](size_t start, size_t end) {
    result.append(text.substr(copied, start - copied)).append(replacement);
    copied = end;
  });
  return result.append(text.substr(copied));
}

bool Regex::is_one_character() const { return !compiled_ && utf8_prefix(fixed_).length == fixed_.size(); }

}  // namespace planish
