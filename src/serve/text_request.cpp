#include "serve/text_request.h"

#include "base/strings.h"
#include "grammar/json_schema.h"
#include "serve/chat_messages.h"

namespace planish::serve {
namespace {

constexpr int64_t kMostChoices = 256;
constexpr int64_t kMostAlternatives = 20;
// Of all the choices of a request.
constexpr int64_t kMostPromptTokens = 1 << 21;
constexpr int64_t kMostScores = 1 << 22;
constexpr size_t kMostStops = 64;
constexpr size_t kMostStopBytes = 1024;
constexpr size_t kMostSchemaBytes = 262'144;

std::vector<std::string> read_stops(RequestFields& fields) {
  const OrderedJson* given = fields.find("stop");
  if (!given) return {};
  std::vector<std::string> stops;
  for (const OrderedJson& stop : given->is_array() ? *given : OrderedJson::array({*given})) {
    if (!stop.is_string() || stops.size() == kMostStops ||
        stops.emplace_back(stop.get<std::string>()).size() > kMostStopBytes)
      fields.refuse("stop", fmt::format("must be at most {} strings of at most {} bytes.", kMostStops, kMostStopBytes));
  }
  return stops;
}

void read_sampling(RequestFields& fields, int64_t vocabulary, CompletionSettings& settings) {
  settings.sampling = {.temperature = fields.number("temperature", 1, 0, 2),
                       .top_k = std::max<int64_t>(fields.integer("top_k", -1).value_or(0), 0),
                       // 0 leaves the likeliest token, as the least share does.
                       .top_p = std::max(fields.number("top_p", 1, 0, 1), 1e-12),
                       .min_p = fields.number("min_p", 0, 0, 1),
                       .repetition_penalty = fields.number("repetition_penalty", 1, 1e-3, 1e3),
                       .seed = fields.integer("seed", INT64_MIN)};
  settings.presence_penalty = static_cast<float>(fields.number("presence_penalty", 0, -2, 2));
  settings.frequency_penalty = static_cast<float>(fields.number("frequency_penalty", 0, -2, 2));
  std::optional<RequestFields> biases = fields.object("logit_bias");
  if (!biases) return;
  for (const auto& entry : fields.require("logit_bias").items()) {
    const double id = parse_number(entry.key()).value_or(-1);
    if (id < 0 || id >= static_cast<double>(vocabulary) || id != std::trunc(id))
      biases->refuse(entry.key(), fmt::format("is not the id of one of the model's {} tokens.", vocabulary));
    settings.biases.emplace_back(static_cast<TokenId>(id),
                                 static_cast<float>(biases->number(entry.key(), 0, -100, 100)));
  }
}

void read_response_format(RequestFields& fields, CompletionSettings& settings) {
  std::optional<RequestFields> format = fields.object("response_format");
  if (!format) return;
  const std::string type = format->required_text("type");
  OrderedJson schema = {{"type", "object"}};
  if (type == "json_schema") {
    RequestFields described(format->require("json_schema"), format->path_of("json_schema"));
    schema = described.require("schema");
    described.ignore({"name", "description", "strict"});
    described.refuse_the_rest();
  } else if (type != "json_object" && type != "text") {
    format->refuse("type", "must be text, json_object or json_schema.");
  }
  format->refuse_the_rest();
  if (type == "text") return;
  try {
    if (json_text(schema).size() > kMostSchemaBytes) fail("the schema has more than {} bytes.", kMostSchemaBytes);
    Grammar& grammar = settings.grammar;
    settings.language = grammar.sequence(grammar.optional(grammar.literal(" ")), json_schema_language(grammar, schema));
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "response_format");
  }
}

TextRequest read_common(RequestFields& fields, int64_t vocabulary, int64_t usual_tokens) {
  TextRequest request;
  CompletionSettings& settings = *request.settings;
  const std::optional<int64_t> older = fields.integer("max_tokens", 0);
  settings.max_tokens = fields.integer("max_completion_tokens", 0).value_or(older.value_or(usual_tokens));
  settings.stop = read_stops(fields);
  settings.ignores_end_of_text = fields.flag("ignore_eos");
  settings.shares_prefixes = fields.flag("cache_prompt", true);
  read_sampling(fields, vocabulary, settings);
  read_response_format(fields, settings);
  request.choices = fields.integer("n", 1, kMostChoices).value_or(1);
  request.streams = fields.flag("stream");
  if (std::optional<RequestFields> options = fields.object("stream_options")) {
    request.streams_usage = options->flag("include_usage");
    options->ignore({"include_obfuscation"});
    options->refuse_the_rest();
  }
  fields.ignore({"metadata", "prediction", "prompt_cache_key", "prompt_cache_retention", "safety_identifier",
                 "service_tier", "store"});
  return request;
}

void fit_prompts(RequestFields& fields, const char* key, int64_t context, TextRequest& request) {
  const CompletionSettings& settings = *request.settings;
  const std::optional<int64_t> kept = fields.integer("truncate_prompt_tokens", 1);
  fields.refuse_the_rest();
  if (settings.language && settings.ignores_end_of_text)
    fields.refuse("ignore_eos", "cannot go with a schema, which says where the text ends.");
  if (kept && request.echoes) fields.refuse("truncate_prompt_tokens", "cannot go with echo.");
  const int64_t room = context - (settings.max_tokens > 0);
  int64_t total = 0;
  int64_t scores = 0;
  for (auto& [ids, text] : request.prompts) {
    const int64_t cut = kept ? std::max<int64_t>(std::ssize(ids) - std::min(*kept, room), 0) : 0;
    ids.erase(ids.begin(), ids.begin() + cut);
    request.truncated_tokens += cut;
    const int64_t length = std::ssize(ids);
    if (length == 0) fields.refuse(key, "is empty, and the model has no token to start from.");
    if (length > room) refuse_length(key, length, context);
    total += request.choices * length;
    scores += request.choices * (std::min(settings.max_tokens, context - length) + (request.echoes ? length : 0));
  }
  if (total > kMostPromptTokens)
    fields.refuse(key, fmt::format("comes to more than {} tokens with n. Send less at once.", kMostPromptTokens));
  if (settings.alternatives && scores * (1 + *settings.alternatives) > kMostScores)
    fields.refuse("logprobs",
                  fmt::format("could come to more than {} scores. Lower it, n or max_tokens.", kMostScores));
}

// Tokenizing megabytes takes seconds, so what cannot fit is refused before that.
void check_text_size(const char* key, std::string_view text, int64_t context) {
  constexpr int64_t kMostBytesInToken = 64;
  const int64_t most = std::max<int64_t>(kMostBytesInToken * context, 1'000'000);
  if (std::ssize(text) > most)
    throw ApiError(400,
                   fmt::format("'{}' has {} bytes, far more than the context of {} tokens holds. Shorten it.", key,
                               text.size(), context),
                   key, "context_length_exceeded");
}

// Refuses calls in the conversation that the model would not see.
std::string rendered_chat(RequestFields& fields, const Tokenizer& tokenizer, OrderedJson variables) {
  const auto render = [&] { return tokenizer.render_chat({}, {.variables_json = json_text(variables)}); };
  std::string text = render();
  size_t with_calls = 0;
  for (OrderedJson& message : variables["messages"]) with_calls += message.erase("tool_calls");
  try {
    if (with_calls == 0 || render() != text) return text;
  } catch (const Error&) {
    return text;  // it misses them
  }
  fields.refuse("messages",
                "has tool_calls, which this model's chat template does not show it. Put them in the content.");
}

Tool read_tool(RequestFields& entry) {
  if (entry.required_text("type") != "function") entry.refuse("type", "must be function.");
  RequestFields function(entry.require("function"), entry.path_of("function"));
  const OrderedJson none = {{"additionalProperties", false}};
  return {function.required_text("name"), function.object("parameters") ? function.require("parameters") : none,
          function.flag("strict")};
}

void read_tools(RequestFields& fields, const Lexicon& lexicon, TextRequest& request) {
  for (RequestFields& entry : fields.objects("tools")) request.tools.push_back(read_tool(entry));
  const bool may_be_many = fields.flag("parallel_tool_calls", true);
  const OrderedJson* given = fields.find("tool_choice");
  const OrderedJson choice = given ? *given : "auto";
  if (choice == "none") request.tools.clear();
  if (request.tools.empty() && (choice == "none" || choice == "auto")) return;
  if (choice.is_object()) {
    RequestFields named(choice, "tool_choice");
    std::erase_if(request.tools, [name = read_tool(named).name](const Tool& tool) { return tool.name != name; });
  } else if (choice != "auto" && choice != "required") {
    fields.refuse("tool_choice", "must be none, auto, required or a function.");
  }
  if (request.tools.empty()) fields.refuse("tool_choice", "asks for a tool that 'tools' does not list.");
  try {
    if (json_text(fields.require("tools")).size() > kMostSchemaBytes)
      fail("the tools have more than {} bytes.", kMostSchemaBytes);
    const ToolFormat& format = lexicon.tool_format();
    request.tool_format = &format;
    request.settings->markers = format.special_tokens();
    Grammar& grammar = request.settings->grammar;
    std::optional<Grammar::Language>& language = request.settings->language;
    if (choice == "auto" && may_be_many && !language && std::ranges::none_of(request.tools, &Tool::is_strict)) return;
    const Grammar::Language calls = format.calls_language(grammar, request.tools, may_be_many && !choice.is_object());
    language = choice != "auto" ? calls
               : language       ? grammar.either({*language, calls})
                                : format.text_or(grammar, calls);
  } catch (const Error& error) {
    throw ApiError(400, error.what(), "tools");
  }
}

}  // namespace

void refuse_length(const std::string& key, int64_t tokens, int64_t context) {
  throw ApiError(400,
                 fmt::format("'{}' has {} tokens, and the context holds {} in all. Shorten it, or set "
                             "truncate_prompt_tokens.",
                             key, tokens, context),
                 key, "context_length_exceeded");
}

std::vector<const OrderedJson*> read_texts(RequestFields& fields, const std::string& key, size_t most,
                                           int64_t vocabulary) {
  const OrderedJson& given = fields.require(key);
  std::vector<const OrderedJson*> texts;
  if (!given.is_array() || given.empty() || given[0].is_number())
    texts.push_back(&given);
  else
    for (const OrderedJson& text : given) texts.push_back(&text);
  if (texts.size() > most)
    fields.refuse(key, fmt::format("has {} texts, and at most {} can be sent at once.", texts.size(), most));
  const auto is_id = [&](const OrderedJson& id) {
    return id.is_number_unsigned() && std::cmp_less(id.get<uint64_t>(), vocabulary);
  };
  for (const OrderedJson* text : texts)
    if (!text->is_string() && !(text->is_array() && std::ranges::all_of(*text, is_id)))
      fields.refuse(key,
                    fmt::format("must be a string, a list of token ids below {}, or a list of either.", vocabulary));
  return texts;
}

TextRequest read_completion_request(RequestFields& fields, const Lexicon& lexicon, int64_t context) {
  constexpr int64_t kOpenAisTokens = 16;
  TextRequest request = read_common(fields, lexicon.vocabulary, kOpenAisTokens);
  CompletionSettings& settings = *request.settings;
  request.echoes = fields.flag("echo");
  settings.alternatives = fields.integer("logprobs", 0, kMostAlternatives);
  settings.scores_prompt = request.echoes && settings.alternatives;
  fields.allow_only("best_of", request.choices);
  fields.allow_only("suffix", "");
  const Tokenizer& tokenizer = lexicon.tokenizer;
  for (const OrderedJson* text : read_texts(fields, "prompt", kMostChoices / request.choices, lexicon.vocabulary)) {
    TextRequest::Prompt& prompt = request.prompts.emplace_back();
    if (text->is_string()) check_text_size("prompt", text->get_ref<const std::string&>(), context);
    prompt.ids = text->is_string() ? tokenizer.encode(text->get<std::string>()) : text->get<std::vector<TokenId>>();
    prompt.text = text->is_string() ? text->get<std::string>() : tokenizer.decode(prompt.ids);
    if (prompt.ids.empty() && text->is_string() && tokenizer.bos()) prompt.ids.push_back(*tokenizer.bos());
  }
  fit_prompts(fields, "prompt", context, request);
  return request;
}

TextRequest read_chat_request(RequestFields& fields, const Lexicon& lexicon, int64_t context) {
  if (!lexicon.tokenizer.has_chat_template())
    fail("this model has no chat template, so it cannot hold a conversation. Use /v1/completions.");
  TextRequest request = read_common(fields, lexicon.vocabulary, INT64_MAX);
  CompletionSettings& settings = *request.settings;
  settings.is_reply = true;
  const int64_t alternatives = fields.integer("top_logprobs", 0, kMostAlternatives).value_or(0);
  if (fields.flag("logprobs")) settings.alternatives = alternatives;
  if (alternatives > 0 && !settings.alternatives) fields.refuse("top_logprobs", "needs logprobs to be true.");
  fields.allow_only("modalities", OrderedJson::array({"text"}));
  fields.allow_only("echo", false);

  OrderedJson variables =
      fields.object("chat_template_kwargs") ? fields.require("chat_template_kwargs") : OrderedJson();
  variables["messages"] = read_chat_messages(fields);
  read_tools(fields, lexicon, request);
  if (request.tool_format) variables["tools"] = fields.require("tools");
  const std::string text = rendered_chat(fields, lexicon.tokenizer, std::move(variables));
  check_text_size("messages", text, context);
  request.prompts.push_back({lexicon.tokenizer.encode(text, false)});
  fit_prompts(fields, "messages", context, request);
  return request;
}

}  // namespace planish::serve
