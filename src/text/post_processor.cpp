#include "text/post_processor.h"

namespace planish {
namespace {

void read_processing_template(const Spec& spec, std::vector<TokenId>& before, std::vector<TokenId>& after) {
  int texts = 0;
  for (const Spec& item : spec["single"].items()) {
    if (item.has("Sequence")) {
      ++texts;
      continue;
    }
    const Spec ids = spec["special_tokens"][item["SpecialToken"]["id"].text()]["ids"];
    if (ids.is_null()) ids.reject("is missing");
    for (const Spec& id : ids.items()) (texts == 0 ? before : after).push_back(id.index());
  }
  if (texts != 1) spec.unsupported("a template that does not hold the text exactly once");
}

TokenId id_of_named_token(const Spec& pair) {
  const std::vector<Spec> items = pair.items();
  if (items.size() != 2) pair.reject("is not a token and its id");
  return items[1].index();
}

}  // namespace

PostProcessor::PostProcessor(const Spec& spec) {
  for (const Spec& step : spec.steps("processors")) {
    const std::string type = step.type();
    std::vector<TokenId> opening;
    if (type == "TemplateProcessing") {
      read_processing_template(step, opening, after);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      opening.push_back(id_of_named_token(step["cls"]));
      after.push_back(id_of_named_token(step["sep"]));
    } else if (type != "ByteLevel") {  // which only adjusts offsets
      step.unsupported(type);
    }
    before.insert(before.begin(), opening.begin(), opening.end());
  }
}

}  // namespace planish
