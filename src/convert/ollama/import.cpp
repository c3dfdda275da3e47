#include "convert/ollama/import.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/strings.h"
#include "convert/gguf/import.h"
#include "convert/ollama/chat.h"
#include "convert/ollama/go_template.h"
#include "hub/ollama.h"
#include "models/config.h"

namespace planish {
namespace {

using OllamaTexts = std::map<std::string, std::string>;

Config ollama_settings(OllamaTexts& texts, const std::string& kind, const std::string& model) {
  const std::string origin = fmt::format("the {} layer of {}", kind, model);
  const Json values = parse_json(texts[kind].empty() ? "{}" : texts[kind], origin);
  return Config::of(values.is_object() ? values : Json{{"list", values}}, origin);
}

std::vector<ChatMessage> example_messages(OllamaTexts& texts, const std::string& model) {
  const Config layer = ollama_settings(texts, "messages", model);
  std::vector<ChatMessage> messages;
  for (const Json& item : layer.values().value("list", Json::array())) {
    const Config message = Config::of(item, "a MESSAGE of " + model);
    messages.push_back({message.text("role"), message.text("content", "")});
  }
  return messages;
}

// A template that cannot be used stops only chat.
std::string translated_template(const std::string& source, const Tokenizer& tokenizer, const std::string& model) {
  const std::vector<TokenId> around = tokenizer.encode("");
  try {
    return ollama_chat_template(source, !around.empty() && around[0] == tokenizer.bos());
  } catch (const Error& error) {
    return fmt::format(
        "{{{{ raise_exception({}) }}}}",
        jinja_string(fmt::format("planish cannot read the Go template of {}: {}. Use --raw.", model, error.what())));
  }
}

void set_chat_template(OllamaTexts& texts, const Tokenizer& tokenizer, Bundle& bundle) {
  const std::string source = texts["template"].empty() ? texts["prompt"] : texts["template"];
  const std::string preamble = ollama_preamble(texts["system"], example_messages(texts, bundle.name));
  const std::string renderer = ollama_settings(texts, "config", bundle.name).text("renderer", "");
  const std::string own =
      Json::parse(bundle.tokenizer.tokenizer_config_json).value("/chat_template/default"_json_pointer, "");
  std::string& chosen = bundle.tokenizer.chat_template_jinja;
  if (!source.empty() && renderer.empty()) {
    chosen = preamble + translated_template(source, tokenizer, bundle.name);
  } else if (!own.empty()) {
    chosen = preamble + own;
    warn(fmt::format("{} has {}, so chat uses the template in its GGUF", bundle.name,
                     renderer.empty() ? "no template of Ollama's"
                                      : "the renderer " + printable(renderer) + ", which is part of Ollama"));
  } else if (!preamble.empty() || !renderer.empty()) {
    warn(bundle.name +
         " has no template that planish can use, so it takes plain text, without its SYSTEM and MESSAGE lines");
  }
}

void apply_parameters(const Config& parameters, const Tokenizer& tokenizer, Bundle& bundle) {
  std::vector<std::string> left_out;
  for (const std::string& stop : parameters.texts("stop")) {
    const std::optional<TokenId> id = tokenizer.find(stop);
    // Only a special token is sure to be generated whole.
    if (!id || !tokenizer.decode(std::array{*id}, true).empty())
      left_out.push_back("stop " + printable(json_text(Json(stop))));
    else if (!std::ranges::count(bundle.facts.stop_tokens, *id))
      bundle.facts.stop_tokens.push_back(*id);
  }
  for (const auto& [key, value] : parameters.values().items())
    if (key != "stop") left_out.push_back(printable(key + " " + json_text(value)));
  if (!left_out.empty())
    warn(
        fmt::format("these parameters of {} are not applied: {}. Give those that you want as flags, such as "
                    "--temperature and --stop.",
                    bundle.name, fmt::join(left_out, ", ")));
}

}  // namespace

Bundle import_ollama(const std::string& model, Contents contents) {
  const std::vector<OllamaLayer> layers = locate_ollama(OllamaName::parse(model));
  std::vector<Path> parts;
  OllamaTexts texts;
  ModelLocation location{.name = model, .is_downloaded = true};
  for (const OllamaLayer& layer : layers) {
    if (layer.kind != "model") texts[layer.kind] = read_file(layer.path, layer.bytes);
    if (layer.kind == "model") parts.push_back(layer.path);
    if (layer.kind == "model" && parts.size() == 1) location.revision = "sha256:" + layer.sha256;
  }
  Bundle bundle = import_gguf_parts(parts, location, contents);
  for (const OllamaLayer& layer : layers)
    if (layer.kind != "model") bundle.files.push_back(layer.path);
  if (bundle.tokenizer.tokenizer_json.empty()) return bundle;
  const Tokenizer tokenizer(bundle.tokenizer);
  set_chat_template(texts, tokenizer, bundle);
  if (contents == Contents::everything) apply_parameters(ollama_settings(texts, "params", model), tokenizer, bundle);
  return bundle;
}

}  // namespace planish
