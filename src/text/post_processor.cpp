#include "text/post_processor.h"

#include <algorithm>
#include <utility>

namespace planish {
namespace {

TokenId id_of_named_token(const Spec& pair) {
  const std::vector<Spec> items = pair.items();
  if (items.size() != 2) pair.reject("is not a token and its id");
  return items[1].index();
}

}  // namespace

PostProcessor::Layout PostProcessor::read_template(const Spec& step, const char* key) {
  Layout layout;
  for (const Spec& item : step[key].items()) {
    const Spec piece = item[item.has("Sequence") ? "Sequence" : "SpecialToken"];
    const TokenId type = piece.has("type_id") ? piece["type_id"].index() : 0;
    if (item.has("Sequence")) {
      layout.push_back({piece["id"].text() == "B", 0, type});
      continue;
    }
    const Spec ids = step["special_tokens"][piece["id"].text()]["ids"];
    if (ids.is_null()) ids.reject("is missing");
    for (const Spec& id : ids.items()) layout.push_back({kNoText, id.index(), type});
  }
  return layout;
}

bool PostProcessor::holds(const Layout& layout, int texts) {
  return std::ranges::count(layout, 0, &Item::text) == 1 && std::ranges::count(layout, 1, &Item::text) == texts - 1;
}

PostProcessor::PostProcessor(const Spec& spec) : spec_(spec) {
  bool is_first = true;
  for (const Spec& step : spec.steps("processors")) {
    const std::string type = step.type();
    if (type == "ByteLevel") continue;  // which only adjusts offsets
    Layout single;
    if (type == "TemplateProcessing") {
      single = read_template(step, "single");
      if (!holds(single, 1)) step.unsupported("a template that does not hold the text exactly once");
      pair_ = read_template(step, "pair");
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      const Item start{kNoText, id_of_named_token(step["cls"])};
      const Item end{kNoText, id_of_named_token(step["sep"])};
      single = {start, {0}, end};
      pair_ = type == "BertProcessing" ? Layout{start, {0}, end, {1, 0, 1}, {kNoText, end.token, 1}}
                                       : Layout{start, {0}, end, end, {1}, end};
    } else {
      step.unsupported(type);
    }
    if (!std::exchange(is_first, false)) {
      single.insert(single.erase(std::ranges::find(single, 0, &Item::text)), single_.begin(), single_.end());
      pair_.clear();
    }
    single_ = std::move(single);
  }
}

EncodedText PostProcessor::join(std::span<const std::vector<TokenId>> texts) const {
  if (texts.size() == 2 && !holds(pair_, 2)) spec_.reject("has no single template that holds each of two texts once");
  EncodedText joined;
  for (const Item& item : texts.size() == 2 ? pair_ : single_) {
    if (item.text == std::ssize(texts) - 1) joined.last_text = joined.ids.size();
    if (item.text == kNoText)
      joined.ids.push_back(item.token);
    else
      joined.ids.insert(joined.ids.end(), texts[item.text].begin(), texts[item.text].end());
    joined.type_ids.resize(joined.ids.size(), item.type);
  }
  return joined;
}

}  // namespace planish
