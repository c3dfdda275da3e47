#pragma once

#include "base/json.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace planish {

/// A token for each byte, with that id; then `longer` ones, which only decode; and last the special "</s>".
inline Tokenizer byte_tokenizer(const std::vector<std::string>& longer = {}, const std::string& chat_template = "") {
  Json vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary[spell_bytes(std::string(1, static_cast<char>(byte)))] = byte;
  for (const std::string& bytes : longer) vocabulary.emplace(spell_bytes(bytes), vocabulary.size());
  const Json level = {{"type", "ByteLevel"}, {"add_prefix_space", false}};
  const Json json = {{"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}},
                     {"pre_tokenizer", level},
                     {"decoder", level},
                     {"added_tokens", {{{"id", vocabulary.size()}, {"content", "</s>"}, {"special", true}}}}};
  return Tokenizer({"bytes", json.dump(), R"({"eos_token": "</s>"})", "", chat_template});
}

}  // namespace planish
