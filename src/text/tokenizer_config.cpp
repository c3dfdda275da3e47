#include "text/tokenizer_config.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace planish {
namespace {

// New tokens take their ids in this order, before those with other names.
constexpr std::string_view kStandardTokenNames[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                    "pad_token", "cls_token", "mask_token"};

struct SpecialTokens {
  std::map<std::string, AddedToken> named;
  std::vector<AddedToken> unnamed;

  void read(const Spec& file) {
    for (const std::string& key : file.keys()) {
      const Spec value = file[key];
      // Flags such as add_bos_token end the same way.
      if (key.ends_with("_token") && (value.is_text() || (value.is_object() && value.has("content"))))
        named[key] = AddedToken::from(value, true);
      if (key != "additional_special_tokens" && key != "extra_special_tokens" && key != "model_specific_special_tokens")
        continue;
      if (value.is_object()) {
        for (const std::string& name : value.keys()) named[name] = AddedToken::from(value[name], true);
      } else {
        for (const Spec& item : value.items()) unnamed.push_back(AddedToken::from(item, true));
      }
    }
  }

  std::vector<AddedToken> in_order() const {
    std::vector<AddedToken> tokens;
    for (const std::string_view name : kStandardTokenNames)
      if (const auto found = named.find(std::string(name)); found != named.end()) tokens.push_back(found->second);
    for (const auto& [name, token] : named) tokens.push_back(token);
    tokens.insert(tokens.end(), unnamed.begin(), unnamed.end());
    return tokens;
  }
};

std::vector<AddedToken> tokens_in_order_of_id(const Spec& by_id) {
  std::vector<std::string> ids = by_id.keys();
  std::ranges::stable_sort(ids, {}, &std::string::size);  // They come sorted as text.
  std::vector<AddedToken> tokens;
  tokens.reserve(ids.size());
  for (const std::string& id : ids) tokens.push_back(AddedToken::from(by_id[id], false));
  return tokens;
}

std::map<std::string, std::string> chat_template_sources(const TokenizerFiles& files, const Spec& inline_templates) {
  if (!files.chat_template_jinja.empty()) return {{"default", files.chat_template_jinja}};
  if (inline_templates.is_text()) return {{"default", inline_templates.text()}};
  std::map<std::string, std::string> sources;
  if (inline_templates.is_object()) {
    for (const std::string& name : inline_templates.keys()) sources[name] = inline_templates[name].text();
  } else {
    for (const Spec& item : inline_templates.items()) sources[item["name"].text()] = item["template"].text();
  }
  return sources;
}

}  // namespace

TokenizerConfig::TokenizerConfig(const TokenizerFiles& files, const Spec& added) {
  const Spec config = Spec::parse(files.tokenizer_config_json, tokenizer_file_name(files, "tokenizer_config.json"));
  if (config["split_special_tokens"].flag_or(false))
    fail("{} sets split_special_tokens, which planish does not support. Remove it if a text may hold special tokens.",
         tokenizer_file_name(files, "tokenizer_config.json"));
  chat_templates = chat_template_sources(files, config["chat_template"]);
  // transformers writes 1e30 for no limit.
  if (const Spec limit = config["model_max_length"]; !limit.is_text())
    if (const double length = limit.number_or(0); length >= 1 && length <= INT32_MAX)
      longest_input = static_cast<int64_t>(length);

  SpecialTokens special;
  special.read(config);
  // The older file counts only where the newer table is absent.
  if (!config.has("added_tokens_decoder"))
    special.read(Spec::parse(files.special_tokens_map_json, tokenizer_file_name(files, "special_tokens_map.json")));
  std::set<std::string> named_contents;
  for (const auto& [name, token] : special.named) named_contents.insert(named_tokens[name] = token.content);

  std::set<std::string> known;
  const auto add = [&](AddedToken token) {
    known.insert(token.content);
    added_tokens.push_back(std::move(token));
  };
  for (const Spec& item : added.items()) add(AddedToken::from(item, false));
  for (AddedToken& token : tokens_in_order_of_id(config["added_tokens_decoder"])) {
    token.special = token.special || named_contents.contains(token.content);
    add(std::move(token));
  }
  for (AddedToken& token : special.in_order())
    if (!known.contains(token.content)) add(std::move(token));
}

std::string tokenizer_file_name(const TokenizerFiles& files, std::string_view name) {
  return fmt::format("{} in {}", name, files.origin);
}

}  // namespace planish
