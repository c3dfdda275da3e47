#include "convert/ollama/chat.h"

#include "base/error.h"
#include "base/json.h"
#include "convert/ollama/go_template.h"

namespace planish {
namespace {

constexpr size_t kMaxGoTemplateBytes = 200'000;

// Neighbours of one role become one message.
constexpr const char* kCollateMessages = R"(
{%- if tools or messages | selectattr('tool_calls') | list -%}
  {{ raise_exception("planish cannot pass tools to Ollama's templates") }}
{%- endif -%}
{%- set chat = namespace(list=[], system='', prompt='', response='') -%}
{%- for message in messages -%}
  {%- set joins = chat.list and chat.list[-1].Role == message.role and message.role != 'tool' -%}
  {%- set content = chat.list[-1].Content + '\n\n' + message.content if joins else message.content -%}
  {%- set turn = {'Role': message.role, 'Content': content, 'Thinking': message.thinking or ''} -%}
  {%- set chat.list = (chat.list[:-1] if joins else chat.list) + [turn] -%}
{%- endfor -%}
{%- set common = {'Prompt': '', 'Response': '', 'Suffix': '', 'Tools': [], 'ThinkLevel': '',
                  'Think': enable_thinking | default(true), 'IsThinkSet': enable_thinking is defined} -%}
)";

constexpr const char* kRenderMessages = R"(
{%- set system = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join('\n\n') -%}
{{- whole(dict(common, System=system, Messages=chat.list)) -}}
)";

// An older template describes one exchange, and is repeated.
constexpr const char* kRenderExchanges = R"(
{%- for turn in chat.list -%}
  {%- if turn.Role == 'system' and (chat.prompt or chat.response) or turn.Role == 'user' and chat.response -%}
    {{ whole(dict(common, System=chat.system, Prompt=chat.prompt, Response=chat.response)) }}
    {%- set chat.system = '' %}{% set chat.prompt = '' %}{% set chat.response = '' -%}
  {%- endif -%}
  {%- if turn.Role == 'system' %}{% set chat.system = turn.Content -%}
  {%- elif turn.Role == 'user' %}{% set chat.prompt = turn.Content -%}
  {%- elif turn.Role == 'assistant' %}{% set chat.response = turn.Content -%}
  {%- endif -%}
{%- endfor -%}
{%- set last = dict(common, System=chat.system, Prompt=chat.prompt, Response=chat.response) -%}
{{- until_response(last) if add_generation_prompt else whole(last) -}}
)";

std::string jinja_macro(const char* name, const std::string& body) {
  return fmt::format("{{% macro {}(root) %}}{}{{% endmacro %}}", name, body);
}

}  // namespace

std::string ollama_preamble(const std::string& system, const std::vector<ChatMessage>& examples) {
  if (system.empty() && examples.empty()) return "";
  Json before = Json::array();
  for (const auto& [role, content] : examples) before.push_back({{"role", role}, {"content", content}});
  const std::string first = system.empty() ? "[]"
                                           : fmt::format("([] if messages and messages[0].role == 'system' else [{}])",
                                                         json_text(Json{{"role", "system"}, {"content", system}}));
  return fmt::format("{{% set messages = {} + {} + messages %}}{{{{ '' }}}}", first, json_text(before));
}

std::string ollama_chat_template(std::string_view go_source, bool adds_start_token) {
  if (go_source.size() > kMaxGoTemplateBytes) fail("it has more than {} bytes", kMaxGoTemplateBytes);
  std::vector<GoPiece> pieces = split_go_template(go_source);
  const std::string start = kCollateMessages + std::string(adds_start_token ? "{{ bos_token }}" : "");
  if (mentions_field(pieces, "Messages")) return start + jinja_macro("whole", jinja_of_go(pieces)) + kRenderMessages;
  if (!mentions_field(pieces, "Response")) pieces.back().words = {".Response"};
  return start + jinja_macro("whole", jinja_of_go(pieces)) +
         jinja_macro("until_response", jinja_of_go(pieces, "Response")) + kRenderExchanges;
}

}  // namespace planish
