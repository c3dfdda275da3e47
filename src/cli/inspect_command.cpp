#include "base/error.h"
#include "base/tensor.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace planish::cli {
namespace {

double bits_per_parameter(const ModelInfo& info) {
  return 8 * static_cast<double>(info.bytes) / static_cast<double>(std::max<int64_t>(info.parameters, 1));
}

OrderedJson info_json(const ModelInfo& info) {
  const auto object_or_null = [](const std::string& text) {
    return text.empty() ? OrderedJson() : OrderedJson::parse(text);
  };
  OrderedJson json{{"model", info.name},
                   {"architecture", info.architecture},
                   {"source", info.source},
                   {"revision", info.revision},
                   {"parameters", info.parameters},
                   {"bytes", info.bytes},
                   {"bits_per_weight", bits_per_parameter(info)},
                   {"context", info.context},
                   {"vocabulary", info.vocabulary},
                   {"has_tokenizer", info.has_tokenizer},
                   {"has_chat_template", info.has_chat_template},
                   {"task", info.task},
                   {"labels", info.labels},
                   {"recipe", object_or_null(info.recipe)},
                   {"measurements", object_or_null(info.measurements)},
                   {"weights", OrderedJson::array()}};
  for (const WeightInfo& weight : info.weights)
    json["weights"].push_back(
        {{"name", weight.name}, {"shape", weight.shape}, {"type", weight.type}, {"bytes", weight.bytes}});
  return json;
}

std::string info_text(const ModelInfo& info, bool list_weights) {
  std::string text;
  const auto line = [&](const char* label, const std::string& value) {
    if (!value.empty()) text += fmt::format("{:<14}{}\n", label, one_line(value));
  };
  std::map<std::string, int> counts;
  for (const WeightInfo& weight : info.weights) ++counts[weight.type];
  std::string types;
  for (const auto& [type, count] : counts) types += fmt::format("{}{} in {}", types.empty() ? "" : ", ", count, type);

  line("Model", info.name);
  line("Source", info.source + (info.revision.empty() ? "" : " at " + info.revision));
  line("Architecture", fmt::format("{}, {} parameters", info.architecture, grouped(info.parameters)));
  line("Task", info.task + (info.labels.empty() ? "" : fmt::format(", {} label(s)", info.labels.size())));
  line("Size", fmt::format("{}, {:.2f} bits a weight", bytes_text(info.bytes), bits_per_parameter(info)));
  line("Matrices", types);
  if (info.context) line("Context", grouped(info.context) + " tokens");
  if (info.context)
    line("Vocabulary", grouped(info.vocabulary) + (!info.has_tokenizer      ? ", no tokenizer"
                                                   : info.has_chat_template ? ", with a chat template"
                                                                            : ", no chat template"));
  if (OrderedJson recipe = OrderedJson::parse(info.recipe, nullptr, false); recipe.is_object()) {
    recipe.erase("types");  // one for each weight
    line("Recipe", recipe.dump(-1, ' ', false, OrderedJson::error_handler_t::replace));
  }
  line("Measured", info.measurements);
  if (!list_weights) return text;
  std::vector<std::vector<std::string>> rows{{"Weight", "Shape", "Type", "Size"}};
  for (const WeightInfo& weight : info.weights)
    rows.push_back({weight.name, shape_text(weight.shape), weight.type, bytes_text(weight.bytes)});
  return text + "\n" + table_text(rows);
}

}  // namespace

void inspect_command(const Common& common, const InspectArguments& arguments) {
  Model model(arguments.model, {common.runtime});
  if (arguments.ir.empty())
    return common.json ? print_json(info_json(model.info())) : print(info_text(model.info(), arguments.weights));
  const std::string text = model.describe(arguments.ir == "graph"       ? Model::Stage::graph
                                          : arguments.ir == "optimized" ? Model::Stage::optimized
                                                                        : Model::Stage::program);
  if (common.json)
    print_json({{"ir", text}});
  else
    print(text);
}

}  // namespace planish::cli
