#include "convert/onnx/metadata.h"

#include "base/error.h"
#include "convert/facts_json.h"
#include "convert/planish_file.h"

namespace planish::onnx {
namespace {

constexpr const char* kFactsKey = "planish.facts";

std::string key_of_file(const char* file) { return fmt::format("planish.{}", file); }

}  // namespace

std::map<std::string, std::string> metadata_of(const ModelFacts& facts, const TokenizerFiles& tokenizer) {
  std::map<std::string, std::string> entries{{kFactsKey, json_text(facts_to_json(facts))}};
  for (const auto& [name, member] : kTokenizerFiles)
    if (!(tokenizer.*member).empty()) entries[key_of_file(name)] = tokenizer.*member;
  return entries;
}

void read_metadata(const ModelProto& model, Bundle& bundle) try {
  for (const auto& [name, member] : kTokenizerFiles)
    if (const auto found = model.metadata.find(key_of_file(name)); found != model.metadata.end())
      bundle.tokenizer.*member = found->second;
  if (const auto found = model.metadata.find(kFactsKey); found != model.metadata.end())
    bundle.facts = facts_from_json(parse_json(found->second, kFactsKey));
} catch (const Json::exception& error) {
  fail("its metadata {} is damaged: {}. Export it again.", kFactsKey, cause_of(error));
}

}  // namespace planish::onnx
