#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace planish {

inline Json tiny_bpe(const std::vector<std::string>& tokens, const std::vector<std::string>& merges) {
  Json model = {{"type", "BPE"}, {"vocab", Json::object()}, {"merges", merges}};
  for (size_t id = 0; id < tokens.size(); ++id) model["vocab"][tokens[id]] = id;
  return {{"model", model}};
}

/// As GPT-2's. Each byte's id is its value; then come "aa", " a", "aaaa" and "<s>".
inline Json tiny_byte_level() {
  std::vector<std::string> tokens(256);
  for (int byte = 0; byte < 256; ++byte) tokens[byte] = spell_bytes(std::string(1, static_cast<char>(byte)));
  tokens.insert(tokens.end(), {"aa", "Ġa", "aaaa"});
  Json json = tiny_bpe(tokens, {"a a", "Ġ a", "aa aa"});
  json.update(Json::parse(R"({
    "added_tokens": [{"id": 259, "content": "<s>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"}})"));
  return json;
}

/// As Llama 2's. Each fallback byte's id is its value; then come "▁", "a", "▁a" and "<s>".
inline Json tiny_byte_fallback() {
  std::vector<std::string> tokens(256);
  for (int byte = 0; byte < 256; ++byte) tokens[byte] = fmt::format("<0x{:02X}>", byte);
  tokens.insert(tokens.end(), {"▁", "a", "▁a"});
  Json json = tiny_bpe(tokens, {"▁ a"});
  json["model"]["byte_fallback"] = true;
  json.update(Json::parse(R"({
    "added_tokens": [{"id": 259, "content": "<s>", "special": true}],
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [259]}},
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})"));
  return json;
}

inline Tokenizer tokenizer_of(const Json& json, const std::string& config = "", const std::string& chat_template = "") {
  return Tokenizer({"tiny", json.dump(), config, "", chat_template});
}

}  // namespace planish
