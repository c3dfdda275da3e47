#include "convert/ollama/chat.h"
#include "support/mutations.h"
#include "support/testing.h"
#include "text/chat_template.h"

namespace planish {
namespace {

const std::vector<ChatMessage> kTalk{{"system", "S"}, {"user", "a"}, {"user", "b"}, {"assistant", "c"}, {"user", "d"}};

constexpr const char* kTurnsTemplate = R"({{- $last := -1 }}{{/* which is the user's last? */}}
{{- range $i, $m := .Messages }}{{ if eq $m.Role "user" }}{{ $last = $i }}{{ end }}{{ end -}}
{{ if or .System .Tools }}<sys>{{ .System }}{{ range .Tools }}{{ json .Function }}{{ end }}
{{ end }}
{{- range $i, $_ := .Messages }}
{{- $end := eq (len (slice $.Messages $i)) 1 }}
{{- if eq .Role "system" }}{{ continue }}
{{- else if eq .Role "tool" `user` }}<u>{{ .Content }}{{ if ge $i $last }}!{{ end }}
{{- else }}<a>{{ with .Thinking }}{{ . }}{{ else }}{{ .Content }}{{ end }}{{ if not $end }}</a>{{ end }}
{{- end }}
{{ if and $end (ne .Role "assistant") }}<a>{{ "\"}}\n" }}{{ (index $.Messages 0).Role | len }}{{ end }}
{{- end }})";

std::string go_rendered(std::string_view source, const std::vector<ChatMessage>& messages = kTalk,
                        const ChatOptions& options = {}) {
  return ChatTemplate("m", {{"default", ollama_chat_template(source, true)}}, {{"bos_token", "^"}})
      .render(messages, options);
}

TEST(OllamaChat, RendersATemplateOfMessages) {
  EXPECT_EQ(go_rendered(kTurnsTemplate), "^<sys>S\n<u>a\n\nb\n<a>c</a>\n<u>d!\n<a>\"}}\n6");
}

TEST(OllamaChat, RepeatsATemplateOfOneExchange) {
  constexpr const char* kExchange = "{{ if .System }}[{{ .System }}] {{ end }}<{{ .Prompt }}> {{ .Response }};\n";
  EXPECT_EQ(go_rendered(kExchange), "^[S] <a\n\nb> c;\n<d> ");
  EXPECT_EQ(go_rendered(kExchange, {{"user", "a"}, {"assistant", "b"}}, {.add_generation_prompt = false}), "^<a> b;\n");
  EXPECT_EQ(go_rendered("{% {{ .Prompt }} #}"), "^{% a\n\nb #}c{% d #}");
}

TEST(OllamaChat, AVariableEndsWithItsBranch) {
  EXPECT_EQ(go_rendered("{{ $n := 1 }}{{ if not .Messages }}{{ $n := 2 }}{{ else }}{{ $n }}{{ end }}"), "^1");
}

TEST(OllamaChat, NamesWhatItLacks) {
  EXPECT_THAT(error_of([] { go_rendered(R"({{ printf "%q" .Prompt }})"); }), HasSubstr("lacks the function printf"));
  EXPECT_THAT(error_of([] { go_rendered(R"({{ template "x" }})"); }), HasSubstr("has no template"));
  EXPECT_THAT(error_of([] { go_rendered("{{ $x }}"); }), HasSubstr("$x is not declared"));
  EXPECT_THAT(error_of([] { go_rendered("{{ " + std::string(1000, '(') + " }}"); }), HasSubstr("nested more"));
  EXPECT_THAT(error_of([] { go_rendered(kTurnsTemplate, kTalk, {.variables_json = R"({"tools": [{}]})"}); }),
              HasSubstr("tools"));
}

TEST(OllamaChat, SurvivesDamage) {
  const std::string sound = kTurnsTemplate;
  int refused = 0;
  for_each_mutation(sound, sound.size(), 500, [&](const std::string& damaged) {
    refused += error_of([&] { go_rendered(damaged); }).starts_with("(nothing") ? 0 : 1;
  });
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace planish
