#include "convert/facts_json.h"

#include "base/error.h"

namespace planish {
namespace {

void visit_facts(auto& facts, auto visit) {
  visit("architecture", facts.architecture);
  visit("context", facts.context);
  visit("start_tokens", facts.start_tokens);
  visit("stop_tokens", facts.stop_tokens);
  visit("generation_config", facts.generation_config);
  visit("source", facts.source);
  visit("revision", facts.revision);
  visit("source_bytes", facts.source_bytes);
  visit("parameters", facts.parameters);
}

void visit_head(auto& head, auto visit) {
  visit("task", head.task);
  visit("labels", head.labels);
  visit("scoring", head.scoring);
  visit("positions", head.positions);
  visit("longest_input", head.longest_input);
  visit("text_prefix", head.text_prefix);
  visit("lowers_text", head.lowers_text);
}

}  // namespace

Json facts_to_json(const ModelFacts& facts) {
  Json json;
  if (!facts.preprocess.empty()) json["preprocess"] = facts.preprocess;
  visit_facts(facts, [&](const char* key, const auto& field) { json[key] = field; });
  if (!facts.head.task.empty())
    visit_head(facts.head, [&](const char* key, const auto& field) { json["head"][key] = field; });
  if (facts.decoder_start) json["decoder_start"] = facts.decoder_start;
  if (const auto& [rate, window, hop] = facts.framing; rate)
    json["framing"] = {{"rate", rate}, {"window", window}, {"hop", hop}};
  if (!facts.recipe.empty()) json["recipe"] = parse_json(facts.recipe, "the recipe");
  if (!facts.config.empty()) json["config"] = facts.config;
  return json;
}

ModelFacts facts_from_json(const Json& json) {
  ModelFacts facts;
  visit_facts(facts, [&](const char* key, auto& field) { json.at(key).get_to(field); });
  if (facts.context < 0 || facts.context > INT32_MAX) fail("its context length is impossible");
  facts.preprocess = json.value("preprocess", "");
  if (json.contains("head"))
    visit_head(facts.head, [&](const char* key, auto& field) { json["head"].at(key).get_to(field); });
  facts.decoder_start = json.value<int64_t>("decoder_start", 0);
  if (const auto sound = json.find("framing"); sound != json.end()) {
    facts.framing = {sound->at("rate"), sound->at("window"), sound->at("hop")};
    if (!facts.framing.is_usable()) fail("its framing of sound is impossible");
  }
  if (json.contains("recipe")) facts.recipe = json_text(json["recipe"]);
  facts.config = json.value("config", "");
  return facts;
}

}  // namespace planish
