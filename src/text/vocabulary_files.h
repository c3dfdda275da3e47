#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/file.h"
#include "text/tokenizer.h"

namespace planish {

/// Gives the path of one of a checkpoint's files, if it has that file.
using FindFile = std::function<std::optional<Path>(const std::string& name)>;

/// The tokenizer.json that transformers makes of an older checkpoint's vocab.txt, vocab.json and merges.txt, or
/// SentencePiece model. Empty if those are absent, or if planish does not know the tokenizer's class.
std::string tokenizer_json_of_vocabulary(const TokenizerFiles& files, const FindFile& find);

}  // namespace planish
