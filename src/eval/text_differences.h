#pragma once

#include "planish/evaluate.h"
#include "text/tokenizer.h"

namespace planish {

/// On `texts`, and on strings that conversions often get wrong.
Differences token_differences(const Tokenizer& model, const Tokenizer& reference, std::vector<std::string> texts);

/// On a few kinds of conversation. Nothing if neither has a template.
std::optional<Differences> template_differences(const Tokenizer& model, const Tokenizer& reference);

}  // namespace planish
