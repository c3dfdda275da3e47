#include "base/error.h"
#include "cli/output.h"
#include "cli/prompt.h"

namespace planish::cli {

void tokenize_command(const Common& common, const TokenizeArguments& arguments) {
  if (!arguments.prompt.is_given()) fail<UsageError>("give a text, with -p or -f.");
  const Model model(arguments.model, {.runtime = common.runtime, .tokenizer_only = true});
  std::vector<int32_t> ids;
  if (arguments.prompt.asks_for_chat()) {
    ids = conversation_ids(model, conversation_of(arguments.prompt), arguments.prompt);
  } else {
    ids = model.tokenize(prompt_text(arguments.prompt));
  }
  if (common.json) return print_json({{"ids", ids}, {"text", model.detokenize(ids)}});
  std::string line;
  for (const int32_t id : ids) line += (line.empty() ? "" : " ") + std::to_string(id);
  print(line + "\n");
}

}  // namespace planish::cli
