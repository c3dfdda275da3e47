#include "convert/gguf/word_splitting.h"

#include <algorithm>

#include "base/json.h"

namespace planish {
namespace {

constexpr const char* kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S))";
constexpr const char* kLlama3Words =
    R"('[sStTmMdD]|'[rRvV][eE]|'[lL][lL]|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kQwen2Words =
    R"('[sStTmMdD]|'[rRvV][eE]|'[lL][lL]|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
// llama.cpp tells letter case apart in ASCII only.
constexpr const char* kTekkenWords = R"([^\r\n\p{L}\p{N}]?(?:(?![a-z])[\p{L}\p{M}])*(?:(?![A-Z])[\p{L}\p{M}])+|)"
                                     R"([^\r\n\p{L}\p{N}]?(?:(?![a-z])[\p{L}\p{M}])+(?:(?![A-Z])[\p{L}\p{M}])*|)"
                                     R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?(?:(?![a-z])[\p{L}\p{M}])*(?:(?![A-Z])[\p{L}\p{M}])+(?:'[sStTmMdD]|'[rRvV][eE]|'[lL][lL])?|)"
    R"([^\r\n\p{L}\p{N}]?(?:(?![a-z])[\p{L}\p{M}])+(?:(?![A-Z])[\p{L}\p{M}])*(?:'[sStTmMdD]|'[rRvV][eE]|'[lL][lL])?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

Json WordSplitting::steps() const {
  Json all = Json::array();
  for (const char* pattern : patterns)
    all.push_back({{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}});
  return all;
}

const std::vector<WordSplitting>& word_splittings() {
  static const std::vector<WordSplitting> known{
      {{"default"}, {R"([\p{P}$+<=>^~|]+)", kGpt2Words, R"(\p{N}+)", "[0-9]{3}"}},
      {{"gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "mellum"}, {kGpt2Words}},
      {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"}, {R"(\p{N})", kGpt2Words}},
      {{"llama-bpe", "llama3", "llama-v3", "falcon3"}, {kLlama3Words}, true},
      {{"smaug-bpe", "dbrx"}, {kLlama3Words}},
      {{"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"}, {kQwen2Words}},
      {{"tekken", "pixtral"}, {kTekkenWords}, true},
      {{"gpt-4o", "llama4"}, {kGpt4oWords}},
      {{"falcon"}, {R"([\p{P}$+<=>^~|`]+)", kGpt2Words, "[0-9]{3}"}},
      {{"deepseek-coder"},
       {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", R"([\u0800-\u9FA5\uAC00-\uD7FF]+)", R"(\p{N})"}},
  };
  return known;
}

const WordSplitting* find_word_splitting(std::string_view name) {
  const std::vector<WordSplitting>& known = word_splittings();
  const auto found =
      std::ranges::find_if(known, [&](const auto& row) { return std::ranges::count(row.names, name) > 0; });
  return found == known.end() ? nullptr : &*found;
}

}  // namespace planish
