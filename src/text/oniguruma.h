#pragma once

#include <string>
#include <string_view>

namespace planish {

/// Rewrites a regular expression from Oniguruma's dialect, which tokenizer.json uses, into PCRE2's (with the options
/// UTF, UCP and MULTILINE). Throws for what it does not know to mean the same in both.
std::string oniguruma_to_pcre2(std::string_view pattern);

}  // namespace planish
